"""From a model's file, folder or URI on the command line to an InferenceService, for `salver up` and `salver init`."""
