"""The only code that touches a model. Importing it imports no torch: `load_engine` does."""

import logging

# On import it warns that an optional package of kernels is absent, and then uses its own, which are as good.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
