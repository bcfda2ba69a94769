"""The functions in the `opc` namespace, with the array API standard's names and signatures.

While a function is being traced they record operations. On plain arrays, those that compute run
as a compiled kernel, and those that only make or rearrange an array call their NumPy namesake.
"""

from opc.compiler.api.functions.arranging import *  # noqa: F403
from opc.compiler.api.functions.creating import *  # noqa: F403
from opc.compiler.api.functions.elementwise import *  # noqa: F403
from opc.compiler.api.functions.filtering import *  # noqa: F403
from opc.compiler.api.functions.inspecting import *  # noqa: F403
from opc.compiler.api.functions.inspecting import (
    __array_namespace_info__ as __array_namespace_info__,
)
from opc.compiler.api.functions.multiplying import *  # noqa: F403
from opc.compiler.api.functions.ordering import *  # noqa: F403
from opc.compiler.api.functions.reducing import *  # noqa: F403
from opc.compiler.api.functions.wrappers import computed as computed
