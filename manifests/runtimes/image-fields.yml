# By itself, Kustomize's `images` finds only the images in lists of containers.
# The suffix differs because `salver install` and the chart apply every *.yaml here.
images:
- {kind: ClusterStorageContainer, path: spec/container/image}
