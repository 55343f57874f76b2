"""Tanks in S3 and Google Cloud Storage. Each client finds its credentials in its usual way."""

import logging
import os
from pathlib import Path

import fsspec

from sharkbench.errors import RequestError
from sharkbench.machine.packages import require
from sharkbench.store.remotes.base import FRESH, AccessDenied, Remote

# An upload holds about two parts in memory. S3 takes at most 10,000 parts.
PART_BYTES, MAX_PARTS = 8 << 20, 9000


class S3Remote(Remote):
    access_advice = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, to credentials that it accepts."

    def __init__(self, url: str) -> None:
        require(("s3fs",), "A tank in S3")
        import botocore.session

        super().__init__(url, None)
        with self.explaining():
            is_anonymous = botocore.session.get_session().get_credentials() is None
        # Retrying is ours to do. Not every server takes the checksums that are new to S3, and blobs have their own.
        config = {
            "retries": {"total_max_attempts": 1},
            "request_checksum_calculation": "when_required",
            "response_checksum_validation": "when_required",
        }
        self._fs = fsspec.filesystem("s3", anon=is_anonymous, config_kwargs=config, **FRESH)
        self._fs.retries, self._fs.read_timeout = 1, 60

    def upload_options(self, source: Path) -> dict[str, int]:
        return {"chunksize": max(PART_BYTES, source.stat().st_size // MAX_PARTS), "max_concurrency": 1}

    def explain(self, error: Exception, path: str) -> RequestError:
        if type(error).__name__ in ("ProfileNotFound", "PartialCredentialsError", "NoCredentialsError"):
            return AccessDenied(f"{error}. {self.access_advice}")
        if type(error).__name__ == "ParamValidationError":
            return RequestError(f"{self} names no bucket. Write s3://BUCKET/FOLDER.")
        return super().explain(error, path)


class GcsRemote(Remote):
    access_advice = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."

    def __init__(self, url: str) -> None:
        require(("gcsfs",), "A tank in Google Cloud Storage")
        super().__init__(url, None)
        # It logs a traceback of each error that it raises, with the URL of the upload, which is a credential.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        anonymous = {"token": "anon"} if os.environ.get("STORAGE_EMULATOR_HOST") else {}
        with self.explaining():
            self._fs = fsspec.filesystem("gs", **anonymous, **FRESH)

    def upload_options(self, source: Path) -> dict[str, int]:
        return {"chunksize": PART_BYTES}

    def explain(self, error: Exception, path: str) -> RequestError:
        # gcsfs raises a plain OSError for a 403, and Google's own errors for a login that has run out.
        if str(error).startswith("Forbidden") or type(error).__name__ in ("RefreshError", "DefaultCredentialsError"):
            return AccessDenied(f"{self} denies access. {self.access_advice}")
        return super().explain(error, path)
