"""What can go wrong. Each message is one line that names the cause and the place."""


class StreamoptError(Exception):
    """A fault that the user can act on; the command line shows it without a traceback."""


class InputError(StreamoptError, ValueError):
    """Data, a model file or a checkpoint that cannot be used as it is."""


class SettingsError(StreamoptError, ValueError):
    """An option, or a combination of options, that is refused."""


class ClusterError(StreamoptError, RuntimeError):
    """The cluster cannot do the work."""


class ConvergenceWarning(UserWarning):
    """A fit ended short of its optimum for a reason that the user did not ask for."""
