"""Reading and writing the ConfigMaps of a service's list."""

from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.status import ServingObject
from serving.kube.cluster import Cluster
from serving.kube.errors import NotOwned
from serving.kube.kinds import CONFIG_MAP
from serving.kube.objects import Key, controller_of, is_controlled_by, key_of
from serving.kube.shapes import ConfigMap
from serving.render.model_config_name import MOST_PARTS, model_config_name
from serving.trained_model.model_config import MODEL_CONFIG_LABEL, Configs


class ConfigWriter:
    def __init__(self, cluster: Cluster) -> None:
        self.cache = cluster.watch(CONFIG_MAP, labels=MODEL_CONFIG_LABEL)
        self._cluster = cluster

    def cached(self, service: Key) -> list[ConfigMap | None]:
        names = (model_config_name(service.name, number) for number in range(MOST_PARTS))
        return [self.cache.get(Key(service.namespace, name)) for name in names]

    async def write(self, service: ServingObject, configs: list[ConfigMap | None], wanted: Configs) -> None:
        """`configs` follows each write, so it is true even if one fails. An entry that moves is added first."""
        for number in reversed(range(len(configs))):
            present, new = configs[number], wanted[number]
            if new is None and present:
                await self._cluster.delete(self.cache, present)
                configs[number] = None
            elif new and new != present:
                # A further part that has lost its label is not in the cache.
                if number and not present and (found := await self._cluster.client.get(CONFIG_MAP, key_of(new))):
                    present = found
                    new["metadata"]["resourceVersion"] = found["metadata"]["resourceVersion"]
                configs[number] = self.cache.written(await self._write_one(service, present, new))

    async def _write_one(self, service: ServingObject, present: ConfigMap | None, wanted: ConfigMap) -> ConfigMap:
        if present is None:
            return await self._cluster.client.create(CONFIG_MAP, wanted)
        if not is_controlled_by(present, service):
            await self._cluster.check_alive(INFERENCE_SERVICE, service)
        owner = controller_of(present)
        if owner and (owner["kind"], owner["name"]) != (INFERENCE_SERVICE.name, key_of(service).name):
            raise NotOwned(present, owner)
        return await self._cluster.client.replace(CONFIG_MAP, wanted)
