"""Lists and watches one collection, as client-go's informers do."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from kubernetes import client, watch
from kubernetes.client.rest import ApiException
from urllib3.exceptions import HTTPError

RETRY_PAUSE = 0.2

Object = dict[str, Any]


class Informer(threading.Thread):
    """Keeps a copy of the objects, and calls `on_change` with each one that it sees come, change or go."""

    def __init__(self, on_change: Callable[[Object], None], lister: Callable[..., Any], *place: str) -> None:
        super().__init__(daemon=True)
        self.on_change = on_change
        self.lister = lister
        self.place = place
        self.objects: dict[str, Object] = {}
        # The first list may come from any apiserver's cache, however old.
        self.oldest_version = "0"

    def list_and_watch(self) -> None:
        answer = self.lister(*self.place, resource_version=self.oldest_version)
        listed = client.ApiClient().sanitize_for_serialization(answer)
        self.oldest_version = ""
        before, self.objects = self.objects, {item["metadata"]["name"]: item for item in listed["items"]}
        for item in (before | self.objects).values():
            self.on_change(item)
        since = listed["metadata"]["resourceVersion"]
        for event in watch.Watch().stream(self.lister, *self.place, resource_version=since, timeout_seconds=600):
            item = event["raw_object"]
            if event["type"] == "DELETED":
                self.objects.pop(item["metadata"]["name"], None)
            else:
                self.objects[item["metadata"]["name"]] = item
            self.on_change(item)

    def run(self) -> None:
        while True:
            try:
                self.list_and_watch()
            except (ApiException, HTTPError) as error:
                logging.warning("listing again after: %s", getattr(error, "status", error))
            time.sleep(RETRY_PAUSE)
