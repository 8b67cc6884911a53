# For type checkers and editors, which cannot follow the lazy imports.
from streamopt.batch.cluster import connect as connect
from streamopt.compare import compare as compare
from streamopt.compare import plot_paths as plot_paths
from streamopt.data import Columns as Columns
from streamopt.data import Files as Files
from streamopt.data import Format as Format
from streamopt.errors import ClusterError as ClusterError
from streamopt.errors import ConvergenceWarning as ConvergenceWarning
from streamopt.errors import InputError as InputError
from streamopt.errors import SettingsError as SettingsError
from streamopt.errors import StreamoptError as StreamoptError
from streamopt.fitting import fit as fit
from streamopt.minimizing import ShardSum as ShardSum
from streamopt.minimizing import check_gradient as check_gradient
from streamopt.minimizing import minimize as minimize
from streamopt.model import Model as Model
from streamopt.model import Network as Network
from streamopt.model import Polynomial as Polynomial
from streamopt.model import custom_loss as custom_loss
from streamopt.model import huber as huber
from streamopt.model import load as load
from streamopt.online import Adagrad as Adagrad
from streamopt.online import Adam as Adam
from streamopt.online import DivergenceError as DivergenceError
from streamopt.online import Ftrl as Ftrl
from streamopt.online import Learner as Learner
from streamopt.online import Momentum as Momentum
from streamopt.online import Sgd as Sgd
from streamopt.optimize import LBFGS as LBFGS
from streamopt.optimize import Constraint as Constraint
from streamopt.optimize import Stopping as Stopping
from streamopt.scoring import evaluate as evaluate
from streamopt.scoring import write_predictions as write_predictions
from streamopt.stream import Kafka as Kafka
from streamopt.stream import consume as consume

__version__: str
