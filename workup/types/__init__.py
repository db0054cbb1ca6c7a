"""The data types that the API, the worker and the client share. Their field descriptions appear in `/docs`."""

from .accounts import AccessSummary, DisplayNames, Key, KeyRequest, Keys, NewKey, People, Person, Role
from .datasets import TemplateInput, TrainingExample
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
    QuoteSource,
    Result,
    TokenLogprob,
    amended_result,
    media_in,
)
from .hashes import hash_file, hash_structure, hash_text
from .interviews import Transcript, TurnRequest
from .jobs import (
    ENDED_STATUSES,
    Difference,
    ErasureReport,
    Failure,
    Job,
    JobInput,
    JobStatus,
    Page,
    ParentJob,
    Receipt,
    Replay,
)
from .manifest import Diagnostic, EngineInfo, StageInfo, Stages, WorkerManifest
from .media import MediaKind, MediaPart, check_media_kinds, letter_kinds
from .patients import Patient
from .releases import (
    INITIAL_RELEASE,
    PieceHashes,
    Release,
    ReleaseChange,
    ReleaseLineage,
    ReleaseName,
    ReleasePin,
    Releases,
    Sha256,
)
from .requests import (
    CommonOptions,
    Group,
    JobRequest,
    Priority,
    ReplayRequest,
    RerunRequest,
    ResumeRequest,
    WorkupRequest,
)
from .review import (
    AmendRequest,
    HoldReason,
    ListMatches,
    ListSearch,
    RejectRequest,
    Review,
    ReviewCount,
    ReviewCounts,
    ReviewRules,
    Signature,
    SignRequest,
)
from .strict_json import NotJson, read_json
from .workups import ACTIVE_STATUSES, HistoryEvent, Rejection, WaitingFor, Workup, WorkupStatus
