"""The base of everything that is kept in the store as JSON."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from seedsweep_core.errors import StoreError
from seedsweep_core.store import Store

FORMAT = 1

D = TypeVar("D", bound="Document")


class Part(BaseModel):
    """A piece of a document. Numbers that are not finite are written as null."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Document(Part):
    format: int = FORMAT

    def save(self, store: Store, key: str) -> None:
        store.put(key, self.model_dump_json().encode())

    def save_if_absent(self, store: Store, key: str) -> bool:
        return store.put_if_absent(key, self.model_dump_json().encode())

    @classmethod
    def find(cls: type[D], store: Store, key: str) -> D | None:
        content = store.get(key)
        if content is None:
            return None
        try:
            if (found := Document.model_validate_json(content).format) > FORMAT:
                raise StoreError(f"{store.url}/{key} has format {found}; upgrade seedsweep")
            return cls.model_validate_json(content)
        except ValidationError as error:
            problem = error.errors()[0]
            raise StoreError(
                f"{store.url}/{key} is damaged ({problem['msg']}); remove it to have it made again"
            ) from None

    @classmethod
    def load(cls: type[D], store: Store, key: str) -> D:
        document = cls.find(store, key)
        if document is None:
            raise StoreError(f"{store.url}/{key} is missing")
        return document
