"""The functions in the `opc` namespace, with the array API standard's names and signatures.

While a function is being traced they record operations. On plain arrays, those that compute run
as a compiled kernel, and those that only make or rearrange an array call their NumPy namesake.
"""

from opc.compiler.functions.arranging import *  # noqa: F403
from opc.compiler.functions.creating import *  # noqa: F403
from opc.compiler.functions.elementwise import *  # noqa: F403
from opc.compiler.functions.inspecting import *  # noqa: F403
from opc.compiler.functions.multiplying import *  # noqa: F403
from opc.compiler.functions.reducing import *  # noqa: F403
from opc.compiler.functions.wrappers import computed as computed
