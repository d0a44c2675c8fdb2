"""Words to numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mycena.dataset.checks import numpy_dtype
from mycena.dataset.operations import Dataset
from mycena.dataset.sources.base import text_of
from mycena.dataset.transforms.base import Transform
from mycena.ir import dtypes
from mycena.nn.arguments import flag, integer, refusal

__all__ = ["Lookup", "Vocab", "to_bytes", "to_str"]


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """An array of bytes as one of strings."""
    return np.asarray(np.char.decode(array, encoding)) if array.dtype.kind == "S" else array


def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """An array of strings as one of bytes."""
    return np.asarray(np.char.encode(array, encoding)) if array.dtype.kind == "U" else array


def strings(value: Any) -> np.ndarray:
    array = to_str(np.asarray(value))
    if array.dtype.kind != "U" and array.size:
        raise ValueError(f"it needs strings, but got {array.dtype}.")
    return array


class Vocab:
    """A number for each word. `special_tokens` come first, or unless `special_first`, last."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._words: dict[int, str] = {}

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Vocab:
        """The words with these numbers."""
        if not all(isinstance(word, str) for word in word_dict):
            raise refusal("Vocab", "the words must be strings.", TypeError)
        vocabulary = cls()
        vocabulary._numbers = {str(word): integer("Vocab", word, at, 0) for word, at in word_dict.items()}
        vocabulary._words = {at: word for word, at in vocabulary._numbers.items()}
        return vocabulary

    @classmethod
    def from_list(
        cls, word_list: Sequence[str], special_tokens: Sequence[str] | None = None, special_first: bool = True
    ) -> Vocab:
        """The words, numbered in order."""
        special = special_tokens or ()
        words = (
            [*special, *word_list]
            if flag("Vocab", "special_first", special_first)
            else [*word_list, *special]
        )
        for word, count in Counter(words).most_common(1):
            if count > 1:
                raise refusal("Vocab", f"the word {word!r} is there {count} times.")
        return cls.from_dict({word: at for at, word in enumerate(words)})

    @classmethod
    def from_file(
        cls,
        file_path: str,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Vocab:
        """The first `vocab_size` lines of a file, each up to `delimiter` if there is one."""
        most = None if vocab_size in (None, -1) else integer("Vocab", "vocab_size", vocab_size)
        # A blank line between others still takes a number, or every later word would get the wrong one.
        lines = text_of(file_path).rstrip("\n").split("\n")[:most]
        words = [line.partition(delimiter)[0] for line in lines] if delimiter else lines
        return cls.from_list(words, special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        columns: str | Sequence[str] | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Sequence[str] | None = None,
        special_first: bool = True,
    ) -> Vocab:
        """The `top_k` commonest words of those whose count is within `freq_range`.

        Ties are in sorted order.
        """
        counts: Counter[str] = Counter()
        for row in dataset.create_tuple_iterator(columns or None, 1, output_numpy=True):
            for value in row:
                counts.update(strings(value).ravel().tolist())
        least, most = freq_range or (None, None)
        words = sorted(
            (
                word
                for word, count in counts.items()
                if (least or 0) <= count <= (count if most is None else most)
            ),
            key=lambda word: (-counts[word], word),
        )
        words = [word for word in words if word not in (special_tokens or ())]
        top_k = None if top_k is None else integer("Vocab", "top_k", top_k)
        return cls.from_list(words[:top_k], special_tokens, special_first)

    def vocab(self) -> dict[str, int]:
        return dict(self._numbers)

    def tokens_to_ids(self, tokens: Any) -> Any:
        """The number of a word, or a list for several. An unknown word has -1."""
        found = [self._numbers.get(word, -1) for word in np.ravel(tokens).tolist()]
        return found[0] if len(found) == 1 else found

    def ids_to_tokens(self, ids: Any) -> Any:
        """The word with a number, or a list for several. An unknown number has the empty string."""
        found = [self._words.get(at, "") for at in np.ravel(ids).tolist()]
        return found[0] if len(found) == 1 else found


def numbers_of(owner: object, vocab: Any) -> Mapping[str, int]:
    if not isinstance(vocab, Vocab):
        raise refusal(owner, f"'vocab' must be a Vocab, but got {type(vocab).__name__}.", TypeError)
    return vocab._numbers


class Lookup(Transform):
    """Each word's number. A word that is not in `vocab` has that of `unknown_token`, or else is an error."""

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = dtypes.int32) -> None:
        self._numbers, self.data_type = numbers_of(self, vocab), numpy_dtype(self, "data_type", data_type)
        if unknown_token is not None and unknown_token not in self._numbers:
            raise refusal(
                self, f"the 'unknown_token' {unknown_token!r} is not in the vocabulary.", RuntimeError
            )
        self._unknown = None if unknown_token is None else self._numbers[unknown_token]

    def _apply(self, value: Any) -> np.ndarray:
        words = strings(value).ravel().tolist()
        found = [self._numbers.get(word, self._unknown) for word in words]
        if None in found:
            raise ValueError(
                f"{words[found.index(None)]!r} is not in the vocabulary, and there is no unknown_token."
            )
        return np.array(found, self.data_type).reshape(np.shape(value))
