"""Reads the heartbeats of a sweep's pods. One that can no longer change is not read again."""

import re
from collections import defaultdict

from pydantic import ValidationError

from seedsweep_core.messages import Heartbeat
from seedsweep_core.store import Store
from seedsweep_operator.model.observation import Heartbeats

_KEY = re.compile(r"([0-9a-f]+)/([0-9]{1,6})-[\w-]+\.json")
_LARGEST = 1e9


class HeartbeatReader:
    def __init__(self, store: Store, prefix: str) -> None:
        self._store, self._prefix = store, prefix
        self._last: dict[str, Heartbeat | None] = {}

    def read(self, running: set[str]) -> Heartbeats:
        """`running` holds the assignment IDs of the Jobs that have not finished."""
        matches = (
            _KEY.fullmatch(key[len(self._prefix) :]) for key in self._store.keys(self._prefix)
        )
        places = {self._prefix + match[0]: (match[1], int(match[2])) for match in matches if match}
        due = [key for key in places if key not in self._last]
        found = dict(zip(due, self._store.map(self._find, due), strict=True))
        for key, beat in found.items():
            if places[key][0] not in running or (beat and beat.state != "running"):
                self._last[key] = beat
        heartbeats = defaultdict(list)
        for key, place in places.items():
            if beat := found.get(key) or self._last.get(key):
                heartbeats[place].append(beat)
        for beats in heartbeats.values():
            beats.sort(key=lambda beat: beat.at.timestamp())
        return dict(heartbeats)

    def _find(self, key: str) -> Heartbeat | None:
        """No result depends on a heartbeat, so an invalid one is ignored."""
        try:
            beat = Heartbeat.model_validate_json(self._store.get(key) or b"")
        except ValidationError:
            return None
        numbers = (beat.seconds, beat.gpus, beat.stored, beat.begun, beat.retries)
        valid = all(0 <= number <= _LARGEST for number in numbers) and 1970 < beat.at.year < 9999
        return beat if valid else None
