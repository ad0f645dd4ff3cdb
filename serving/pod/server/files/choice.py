"""Which of the saved files is the model, and whether it can be served without the others."""

import logging
from pathlib import Path

from serving.pod.server.files.encodings import Encoding
from serving.pod.server.files.mistakes import mistake_in
from serving.pod.server.files.roles import Role, SavedFile
from serving.pod.server.files.search import listing, visible
from serving.pod.server.formats import LoadError

log = logging.getLogger(__name__)

# One of these gives way to any other model file, since refusing the pair would stop folders that are being served.
_SECOND_CHOICE = (".skops", ".xgb", ".lgb", ".model")
# No model is looked for under these, but people give them to a scaler.
_OTHER_PICKLES = (".bin", ".bz2", ".dat", ".gz", ".p", ".pk", ".sav", ".save", ".xz", ".z")


def choose(files: list[SavedFile], root: Path, preferred: str) -> SavedFile:
    if len(files) == 1:
        check_companions(files[0], [], root)
        return files[0]
    models = [file for file in files if file.role is Role.MODEL]
    candidates = models or files
    candidates = [file for file in candidates if file.path.suffix.lower() not in _SECOND_CHOICE] or candidates
    candidates = [file for file in candidates if file.encoding.format.name == preferred] or candidates
    if len(candidates) > 1:
        raise _several(candidates, root)
    model = candidates[0]
    if models:
        check_companions(model, [file for file in files if file is not model], root)
    return model


def check_companions(model: SavedFile, others: list[SavedFile], root: Path) -> None:
    name = listing([model.path], root)
    strays = (path for path in visible(model.path.parent) if path.suffix.lower() in _OTHER_PICKLES and path.is_file())
    others = [*others, *(file for path in strays if (file := SavedFile(path, Encoding.PICKLE)).is_readable)]
    if preprocessing := [file.path for file in others if file.role is Role.PREPROCESSING]:
        raise LoadError(
            f"{listing(preprocessing, root)} is preprocessing that {name} probably needs: without it, the answers "
            "would be wrong. Save both in one scikit-learn Pipeline, and serve that file alone. Only if the model "
            "includes this step, or its callers apply it, move the preprocessing into a subfolder of the model's."
        )
    is_booster = model.encoding in (Encoding.XGBOOST, Encoding.LIGHTGBM)
    for file in others:
        other = listing([file.path], root)
        if is_booster and file.is_pipeline_around(model.encoding.format.module):
            raise LoadError(
                f"{other} holds a model with its preprocessing, which {name} probably needs too: without it, the "
                f"answers would be wrong. Serve {other} alone, with the sklearn format."
            )
        if file.role is Role.LABELS:
            log.warning("%s is not applied: %s takes and gives the numbers that it was trained on.", other, name)


def _several(files: list[SavedFile], root: Path) -> LoadError:
    if mistake := next(filter(None, (mistake_in(file.path) for file in files)), None):
        return LoadError(f"{root} holds several model files ({listing([f.path for f in files], root)}). {mistake}")
    fix = "If one prepares the input of another, save them in one scikit-learn Pipeline. Otherwise keep one"
    if len(formats := sorted({file.encoding.format.name for file in files})) > 1:
        fix += f", or choose with --framework or modelFormat ({' or '.join(formats)})"
    return LoadError(f"{root} holds several model files ({listing([file.path for file in files], root)}). {fix}.")
