"""What every REST view of Seawall has in common, whatever the host project's DRF settings are."""

from seawall.interfaces.api.errors import Conflict, exception_handler
from seawall.interfaces.api.listing import Filters, NewestFirst, Pagination
from seawall.interfaces.api.schema import answers
from seawall.interfaces.api.views import IsOperator, OperatorView, ProblemView

__all__ = [
    "Conflict",
    "Filters",
    "IsOperator",
    "NewestFirst",
    "OperatorView",
    "Pagination",
    "ProblemView",
    "answers",
    "exception_handler",
]
