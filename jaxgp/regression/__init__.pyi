from .domain import load_data as load_data
from .formula import Formula as Formula
from .functions import FUNCTIONS as FUNCTIONS
from .scoring import score as score
