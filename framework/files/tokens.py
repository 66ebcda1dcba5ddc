"""The words of a file, found and converted in bulk so that no Python code runs for each one."""

import codecs
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from beliefkit.framework.arrays import Flags, Floats
from beliefkit.framework.errors import ModelError
from beliefkit.framework.files import limits

Integers: TypeAlias = NDArray[np.int64]
Words: TypeAlias = NDArray[np.bytes_]

# Other tools see a comment where we see one more statement.
EXTENSION = "# beliefkit "
_COMMENT = re.compile(rb"#(?: beliefkit (?=horizon:|terminal:)|[^\r\n]*)")
_NUMBER = re.compile(rb"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_NUMBER_CHARACTERS = b"0123456789+-.eE"
_BATCH = 1 << 18


class Tokens:
    """A token is known by its number. Colons are not tokens: see `after_colon`."""

    def __init__(self, content: bytes, source: str) -> None:
        self.source = source
        self.text = b" " + _COMMENT.sub(b" ", content.removeprefix(codecs.BOM_UTF8)) + b" "
        if b"\0" in self.text:
            raise ModelError(f"{source} is not plain text: save it as UTF-8")
        characters = np.frombuffer(self.text, np.uint8)
        colon = characters == ord(":")
        inside = (characters > ord(" ")) & ~colon
        marks = np.flatnonzero((inside[1:] & ~inside[:-1]) | colon[1:]) + 1
        is_colon = colon[marks]
        self.begin = marks[~is_colon]  # [token] -> byte
        self.end = np.flatnonzero(inside[:-1] & ~inside[1:]) + 1
        if not len(self.begin):
            raise ModelError(f"{source} holds no model: it is empty, or all comments")
        # A colon stands between two tokens.
        padded = np.concatenate([[True], is_colon, [True]])
        if (stray := is_colon & (padded[:-2] | padded[2:])).any():
            raise self._error_at(marks[stray.argmax()], "a word is missing beside ':'")
        self.after_colon = padded[:-2][~is_colon]  # [token]
        self.after_colon[0] = False
        if (long := self.end - self.begin > limits.WORD).any():
            raise self.error(long.argmax(), f"a word is past the limit of {limits.WORD:,} bytes")

    def __len__(self) -> int:
        return len(self.begin)

    def word(self, token: int) -> bytes:
        return self.text[self.begin[token] : self.end[token]]

    def words(self, span: range) -> list[bytes]:
        where = slice(span.start, span.stop)
        edges = zip(self.begin[where].tolist(), self.end[where].tolist(), strict=True)
        return [self.text[begin:end] for begin, end in edges]

    def quoted(self, token: int) -> str:
        word = self.word(token)
        return repr(decoded(word if len(word) <= 60 else word[:60] + b"..."))

    def equal(self, tokens: Integers, word: bytes) -> Flags:
        begin = self.begin[tokens]
        same = self.end[tokens] - begin == len(word)
        if same.any():
            same[same] = self._windows(len(word))[begin[same]] == word
        return np.asarray(same)

    def converted(self, tokens: Integers, convert: Callable[[Words], Any], dtype: type) -> Any:
        """`convert` is given batches of equally long words, with a run of one word given once."""
        values: Any = np.empty(len(tokens), dtype)
        for first in range(0, len(tokens), _BATCH):
            batch = tokens[first : first + _BATCH]
            begin = self.begin[batch]
            lengths = self.end[batch] - begin
            for length in np.flatnonzero(np.bincount(lengths)):
                places = np.flatnonzero(lengths == length)
                words = self._windows(length)[begin[places]]
                is_new = np.append(True, words[1:] != words[:-1])
                values[first + places] = convert(words[is_new])[np.cumsum(is_new) - 1]
        return values

    def numbers(self, tokens: Integers) -> Floats:
        values: Floats = self.converted(tokens, _floats, np.float64)
        if not (finite := np.isfinite(values)).all():
            token = tokens[finite.argmin()]
            raise self.error(token, f"expected a finite number, not {self.quoted(token)}")
        return values

    def line(self, token: int) -> int:
        return self._line_at(self.begin[token])

    def error(self, token: Any, message: str) -> ModelError:
        return self._error_at(self.begin[token], message)

    def _error_at(self, byte: Any, message: str) -> ModelError:
        return ModelError(f"{self.source}, line {self._line_at(byte)}: {message}")

    def _line_at(self, byte: Any) -> int:
        return len(self.text[: byte + 1].splitlines())

    def _windows(self, length: Any) -> Words:
        """[byte] -> the `length` bytes from there on, without a copy."""
        return np.ndarray(len(self.text) - length + 1, f"S{length}", self.text, strides=(1,))


def decoded(word: bytes) -> str:
    return word.decode(errors="backslashreplace")


def is_number(word: bytes) -> bool:
    return _NUMBER.fullmatch(word) is not None


def whole_numbers(words: Words) -> Integers:
    """The value of each of these equally long words, or -1 where it is not all digits."""
    values = np.zeros(len(words), np.int64)
    wrong = np.full(len(words), words.itemsize > 18)
    for digit in (words.view(np.uint8).reshape(len(words), -1)[:, :18] - ord("0")).T:
        values = values * 10 + digit
        wrong |= digit > 9
    return np.where(wrong, -1, values)


def _floats(words: Words) -> Floats:
    """NaN stands for a word that is no number."""
    listed = words.tolist()
    if not words.tobytes().translate(None, _NUMBER_CHARACTERS):  # `float` would take '1_0'
        try:
            return np.fromiter(map(float, listed), np.float64, len(listed))
        except ValueError:
            pass
    return np.array([float(word) if is_number(word) else np.nan for word in listed])
