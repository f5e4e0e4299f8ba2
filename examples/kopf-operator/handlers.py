"""Gives each Service that has the label `greet` a ConfigMap with a greeting."""

import os
from http import HTTPStatus
from typing import Any

import kopf
from kubernetes import client, config


@kopf.on.create("services", labels={"greet": kopf.PRESENT}, backoff=1)
def greet(name: str | None, namespace: str | None, **_: Any) -> None:
    greeting = {"metadata": {"name": name}, "data": {"greeting": f"Hello, {name}"}}
    api = client.CoreV1Api(config.new_client_from_config())
    try:
        api.create_namespaced_config_map(namespace, greeting)
    except client.ApiException as error:
        # An earlier try may have been applied although it failed. With BUG set, the operator gives up over that.
        if error.status != HTTPStatus.CONFLICT:
            raise
        if os.environ.get("BUG"):
            raise kopf.PermanentError("somebody else has taken the name") from error
    api.patch_namespaced_service(name, namespace, {"metadata": {"labels": {"greeted": "yes"}}})
