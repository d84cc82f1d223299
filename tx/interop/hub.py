"""The files of one commit of a model on the Hugging Face Hub. tx only ever reads there.

The Hub's client belongs to an extra, so it is imported where it is used.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from tx.errors import UserError
from tx.runtime.cache import cache_folder
from tx.runtime.messages import say, without_passwords
from tx.storage.files import read_json, write_json

_CONFIG = "config.json"
# The Hub's bot converts pickled weights, and offers the safetensors in a pull request.
_BOT, _TITLE = "SFconvertbot", "Adding `safetensors` variant of this model"


class Snapshot:
    """Files come one by one, as in transformers, since a mirror may be unable to list them."""

    def __init__(self, name: str, commit: str, is_online: bool) -> None:
        self.name, self.commit, self.is_online = name, commit, is_online

    def find(self, file: str) -> Path | None:
        """The file in the Hub's cache, downloaded if need be. None if the commit has none."""
        from huggingface_hub import errors

        with _fetching(f"{file} of {self.name}"):
            try:
                return _download(self.name, file, self.commit, self.is_online)
            except errors.EntryNotFoundError as error:
                # A lost connection raises this too, and must not pass for an absent file.
                if self.is_online and _status(error) != 404:
                    raise
                return None

    def conversion(self) -> "tuple[str, Snapshot] | None":
        """The bot's pull request for this very commit, such as refs/pr/3, and its files."""
        # The Hub's cache does not keep who opened a pull request.
        note = cache_folder("conversions") / f"{self.commit}.json"
        if self.is_online:
            found = self._find_conversion()
            if found:
                with contextlib.suppress(OSError):  # Only an import without a connection needs it.
                    note.parent.mkdir(parents=True, exist_ok=True)
                    write_json(note, found)
        else:
            found = read_json(note) if note.is_file() else None
        if not found:
            return None
        reference, commit = found
        return reference, Snapshot(self.name, commit, self.is_online)

    def _find_conversion(self) -> tuple[str, str] | None:
        from huggingface_hub import HfApi

        api, others = HfApi(), []
        with _fetching(f"the pull requests of {self.name}, which has no safetensors of its own,"):
            for each in api.get_repo_discussions(self.name, author=_BOT, discussion_status="open"):
                is_conversion = (each.author, each.title, each.status) == (_BOT, _TITLE, "open")
                if is_conversion and (reference := each.git_reference):
                    head, *earlier = api.list_repo_commits(self.name, revision=reference)
                    if earlier and earlier[0].commit_id == self.commit:
                        return reference, head.commit_id
                    others.append(reference)
        if others:
            raise UserError(
                f"{self.name} has no safetensors, and those in {others[0]} were not converted "
                f"from this commit. To import that pull request, give `revision`={others[0]}."
            )
        return None


def snapshot(name: str, revision: str | None) -> Snapshot:
    """The commit that the revision names now or, without a connection, named when last fetched."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    with _fetching(
        f"revision {revision} of {name}" if revision else f"{name}, which is no folder,"
    ):
        try:
            address = huggingface_hub.hf_hub_url(name, _CONFIG, revision=revision)
            huggingface_hub.get_hf_file_metadata(address, timeout=constants.HF_HUB_ETAG_TIMEOUT)
            is_online = True
        except errors.RevisionNotFoundError:
            raise UserError(
                f"{name} has no revision {revision}. Give `revision` a branch, a tag, a commit, "
                "or a pull request such as refs/pr/3."
            ) from None
        except Exception:  # Which kinds depends on the client's version.
            kept = huggingface_hub.try_to_load_from_cache(name, _CONFIG, revision=revision)
            if not isinstance(kept, str):
                raise
            say(f"Hugging Face gives no {name} now, so it comes from the cache.")
            is_online = False
        return Snapshot(name, _download(name, _CONFIG, revision, is_online).parent.name, is_online)


def _download(name: str, file: str, revision: str | None, is_online: bool) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, file, revision=revision, local_files_only=not is_online))


def _status(error: BaseException) -> int | None:
    """Of the HTTP response behind an error. A mirror's plain 404 comes as the cause of another."""
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


@contextlib.contextmanager
def _fetching(what: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Which kinds depends on the client's version.
        cause = without_passwords(" ".join(str(error).split()))[:200]
        raise UserError(
            f"Cannot fetch {what} from Hugging Face: {cause}\n"
            "Check the name and the connection, or give a folder with the model's files."
        ) from None
