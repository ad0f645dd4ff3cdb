"""TrainedModel: many models in the pods of one InferenceService, from the resource to the agent that loads them."""
