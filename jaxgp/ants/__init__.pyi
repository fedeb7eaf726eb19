from .linear import LinearSpace as LinearSpace
from .machine import MachineSpace as MachineSpace
from .scoring import score as score
from .trail import Rules as Rules
from .trail import Trail as Trail
from .tree_programs import AntTreeSpace as AntTreeSpace
from .tree_programs import ant_language as ant_language
from .world import make_world as make_world
