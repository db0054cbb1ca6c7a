"""Who may call the API: keys in the database, and the people and sessions of single sign-on."""

from .people import display_name, display_names
