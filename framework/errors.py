"""The errors and warnings that beliefkit raises on purpose."""


class ModelError(ValueError):
    """A model, a file, or a request made of one is not valid. The message names the cause."""


class ImpossibleObservation(ModelError):
    """What was reported has probability zero."""


class ApproximationWarning(UserWarning):
    """An answer is less exact than was asked for. The message gives its bounds or its error."""
