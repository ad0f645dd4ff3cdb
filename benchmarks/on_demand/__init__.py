"""Many more TrainedModels than fit in three replicas, loaded on demand."""
