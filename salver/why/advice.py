"""What to do about a failure, told from the words in which a downloader, a server or the scheduler reports it."""

import re
from collections.abc import Sequence

from serving.diagnosis.disk import DISK_FULL

Advice = Sequence[tuple[str, str]]
"""Patterns and their fixes. The first that matches is given, and the last matches anything."""

FREE_THE_DISK = (
    "Free some of the node's disk, raise the pod's ephemeral-storage request and limit, "
    "or serve the model from a pvc:// URI."
)

NATIVE_CRASH = (
    "Native code crashed. Check that the image's libraries suit each other, the model's file and the node's CPU. "
    "With PYTHONFAULTHANDLER=1 in its env, Python logs where."
)

DOWNLOAD: Advice = (
    (DISK_FULL.pattern, FREE_THE_DISK),
    (
        r"credential|access ?denied|unauthori[sz]ed|forbidden|gated|invalidaccesskey|signaturedoes|\b40[13]\b",
        "Give the pod credentials that can read this URI: a Secret listed on its ServiceAccount (serviceAccountName).",
    ),
    (r"certificate", "Name the store's CA bundle in storageInitializer.caBundleConfigMapName."),
    (
        r"could not connect|connection refused|name resolution|name or service|timed out|unreachable",
        "Check the host in storageUri or the store's endpoint, and that pods in this namespace can reach it.",
    ),
    (r"", "Correct storageUri: it must name the folder or file that holds the model."),
)

_ANY_SERVER: Advice = (
    (
        r"cuda out of memory|outofmemory",
        "The model does not fit the GPU. Use a larger one, more of them, or less context.",
    ),
    (r"unrecognized arguments|unknown flag|flag provided but not", "Correct the container's args."),
)

LOAD: Advice = (
    (DISK_FULL.pattern, FREE_THE_DISK),
    (r"git lfs pointer", "Run `git lfs pull` where the model is kept, and upload it again."),
    (
        r"\b(is|its|that) preprocessing",
        "Save the model and its preprocessing in one scikit-learn Pipeline, and serve that file alone.",
    ),
    (r"\(__main__\)", "Move that code to a module beside the model and save it again, or save it with cloudpickle."),
    (r"needs the module", "Put the module beside the model if it is yours. Otherwise set image to one that has it."),
    (
        r"mlflow model of the flavor",
        "Serve it with MLServer: set protocolVersion to v2. The local cluster also needs --python and a command.",
    ),
    (
        r"no model|missing model|failed to locate|more than one model|holds several model|a model is a",
        "Point storageUri at a folder that holds one model file of the kind that modelFormat names.",
    ),
    (
        r"no module named|importerror|inconsistentversion|can't get attribute"
        r"|module \S+ has no attribute|it was saved by",
        "The image lacks libraries or versions that the model needs. Set runtimeVersion or image to match.",
    ),
    *_ANY_SERVER,
    (
        # Salver's server starts every cause with "Cannot load model NAME:".
        r"cannot read|cannot load(?! model \S+:)|is cut off|failed to load"
        r"|unpickl|corrupt|truncated|invalid load key|protobuf|deserializ",
        "The model file is damaged or is not in the format that modelFormat names. Export it and upload it again.",
    ),
    (r"", "Mend what the log reports: the model's files, or the container's command, args and env."),
)

OWN_CODE: Advice = (
    (DISK_FULL.pattern, FREE_THE_DISK),
    (r"no module named|importerror", "Add the library to the image, or on the local cluster to your --python."),
    *_ANY_SERVER,
    (r"", "Mend what the log reports: the container's code, or its command, args and env."),
)

SCHEDULING: Advice = (
    (DISK_FULL.pattern, "A node's disk is full. Free some of it, or add a node."),
    (r"insufficient", "Lower resources.requests, or add a node that has room for them."),
    (r"persistentvolumeclaim|volume", "Create the PersistentVolumeClaim, or make its volume reachable from a node."),
    (r"affinity|selector", "Correct nodeSelector or affinity, or label a node to match."),
    (r"taint", "Add a toleration for the taint, or add a node without it."),
    (r"", "Add a node that this pod can run on."),
)


def advise(advice: Advice, report: str) -> str:
    return next(fix for pattern, fix in advice if re.search(pattern, report, re.IGNORECASE))
