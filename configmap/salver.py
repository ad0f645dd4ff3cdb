"""The `salver` key: settings that KServe does not have. Each default is KServe's behaviour."""

from typing import Literal

from pydantic import ConfigDict, Field

from configmap.decoding import Section
from configmap.fields import NamespacedName, TemplateText


class _Closed(Section):
    """No other program shares these documents, so an unknown field is a misspelt one."""

    model_config = ConfigDict(extra="forbid")


class RolloutConfig(_Closed):
    prometheus_url: str = ""
    requests_query: TemplateText = ""
    duration_buckets_query: TemplateText = ""
    duration_sum_query: TemplateText = ""
    error_rate_query: TemplateText = ""
    latency_query: TemplateText = ""


class SalverConfig(_Closed):
    routing: Literal["", "auto", "istio", "gateway-api", "ingress"] = ""
    istio_gateway: NamespacedName = "kserve/salver-gateway"
    gateway_port: int = Field(0, ge=0, le=65535)
    scale_to_zero: bool = False
    pod_security: Literal["", "restricted"] = ""
    gang_scheduler: Literal["", "volcano", "yunikorn", "coscheduling"] = ""
    coscheduling_scheduler_name: str = "scheduler-plugins-scheduler"
    rollout: RolloutConfig = Field(default_factory=RolloutConfig)
