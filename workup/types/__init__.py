"""The data types that the API, the worker and the client share. Their field descriptions appear in `/docs`."""

from .accounts import Key, KeyRequest, Keys, Names, NewKey, Occasion, People, Person, Role
from .datasets import Example, TemplateInput
from .deliveries import DeliveryState, NoteDelivery, NoteFormat
from .generation import (
    BASE,
    Amendment,
    FinishReason,
    Generation,
    InheritedConfidence,
    Letter,
    Letters,
    Logprob,
    Message,
    OutputError,
    PageStart,
    PromptToken,
    Quote,
    QuoteLocation,
    Result,
    Source,
    TokenLogprob,
    amended_result,
    media_in,
)
from .hashes import hash_file, hash_structure, hash_text
from .interviews import Transcript, TurnRequest
from .jobs import ENDED, Difference, Erased, Failure, Job, JobInput, Page, Parent, Receipt, Replay, Status
from .manifest import EngineInfo, Finding, Manifest, StageInfo, Stages
from .media import MediaKind, Medium, check_kinds, letter_kinds
from .patients import Patient
from .releases import INITIAL, Pieces, Pin, Release, ReleaseChange, ReleaseLineage, ReleaseName, Releases, Sha256
from .requests import Group, JobRequest, Options, Priority, ReplayRequest, RerunRequest, ResumeRequest, WorkupRequest
from .review import (
    AmendRequest,
    Hold,
    ListMatches,
    ListSearch,
    RejectRequest,
    Review,
    ReviewCount,
    ReviewCounts,
    Rules,
    Signature,
    SignRequest,
)
from .strict_json import NotJson, read_json
from .workups import ACTIVE, HistoryEvent, Rejection, WaitingFor, Workup, WorkupStatus
