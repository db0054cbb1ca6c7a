"""`python -m workup_worker.training FOLDER`: runs the plan that `workup train` has left in that folder."""

import os
import signal
import sys
from pathlib import Path

from workup.errors import WorkupError
from workup.system import Settings, load_settings


def _on_one_gpu(settings: Settings) -> Settings:
    """TRL refuses to run if it sees several. This must come before torch is imported."""
    kind, _, index = settings.device.strip().lower().partition(":")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if kind not in ("auto", "cuda") or not (index or "0").isdigit():
        return settings
    place = int(index or 0)
    os.environ["CUDA_VISIBLE_DEVICES"] = str(place) if visible is None else "".join(visible.split(",")[place:][:1])
    return settings.model_copy(update={"device": kind})


def main() -> int | str:
    # TRL would report each run to the Hub.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        settings = _on_one_gpu(load_settings())
        from workup_worker.training.run import run_plan

        run_plan(settings, Path(sys.argv[1]))
    except WorkupError as error:
        return f"Error: {error}"
    except OSError as error:
        return f"Error: {error.filename or 'A file'}: {error.strerror or error}."
    except KeyboardInterrupt:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
