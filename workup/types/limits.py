"""Fixed limits on one request. Those that an operator may change are in `settings`."""

MESSAGES = 1_000
NEW_TOKENS = 32_768
REASONING_TOKENS = 16_384
STOP_STRINGS = 16
STOP_LENGTH = 256
CHOICES = 1_000
CHOICE_LENGTH = 1_000
# In characters. A list's entries may be as long as a choice.
QUOTE_LENGTH = 1_000
# In characters, of all the texts that one job may quote.
QUOTE_SOURCES = 1_000_000
# Of all the quotes in one result.
QUOTE_PLACES = 20_000
# In characters, of the answers that come with one result's places in questions.
QUOTE_ANSWERS = 2_000_000
LIST_ENTRIES = 200_000
LIST_MATCHES = 20
REASON_LENGTH = 2_000
PATIENT_FIELD_LENGTH = 256
NOTE_TEMPLATE_LENGTH = 100_000
FHIR_ANSWER_BYTES = 64 << 20
# Of an interview, of a stage with `for_each`, and of all the current jobs of one work-up.
TURNS = 100
FAN_OUT = 64
STEPS = 256
ANSWER_LENGTH = 20_000
TOOLS = 128
LOGIT_BIASES = 1_024
TOP_LOGPROBS = 20
SCHEMA_BYTES = 65_536
SCHEMA_DEPTH = 32
BODY_DEPTH = 64
# Evidence holds what the stage file and earlier stages added to a request, so it may be this many bodies long.
EVIDENCE_BODIES = 16
# A release holds its lists' entries.
RELEASE_BODIES = 16
METADATA_BYTES = 16_384
# Of one request. A page of a PDF counts as a picture, and so does each frame that is taken from a video.
MEDIA = 32
PICTURES = 50
MEDIA_SECONDS = 1_800
# Of the text that is read from one request's letters.
LETTER_CHARACTERS = 200_000
# Of processor time, to read one PDF or DOCX file.
LETTER_SECONDS = 10
# Of one image, above a phone's 200-megapixel photo; and of a video's frame, above 8K.
PIXELS = 210_000_000
FRAME_PIXELS = 36_000_000
# A release's files are sent and stored in pieces.
PIECE_BYTES = 4 << 20
RELEASE_PIECES = 2_048
# Keys in the database that have not been revoked.
KEYS = 10_000
# In characters, of a provider's token and of a person's shown name.
TOKEN_LENGTH = 32_768
NAME_LENGTH = 100
# The jobs that one adapter records as its training data, and the pieces of that file.
LINEAGE_JOBS = 200_000
LINEAGE_PIECES = 4
DRIFT_WEEKS = 104
WAIT_SECONDS = 60
KEEP_ALIVE_SECONDS = 10
PAGE = 200
# RFC 8785 writes numbers as doubles, which hold no larger integer exactly.
EXACT_INTEGER = 2**53 - 1


def reserve(limit: int) -> int:
    """What each owner may still take of the queue, or of the waiting clients' places, when others have filled it."""
    return max(1, limit // 10)
