"""One interface to a real function of a vector: a statistic, or a log density."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_GetName, PyCapsule_GetPointer
from libc.math cimport NAN
from libc.string cimport memcpy

cnp.import_array()

ctypedef double (*compiled_function)(const double*, Py_ssize_t, void*) noexcept nogil


cdef class Callback:
    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        value[0] = NAN
        return self.fail("a subclass of Callback must override the cdef method `evaluate`")

    cdef int fail(self, const char* message) noexcept nogil:
        with gil:
            self.error = ValueError(message.decode("utf-8", "replace"))
        return -1

    def evaluate_rows(self, const double[:, ::1] rows, double[::1] out):
        """Apply the function to each row."""
        cdef Py_ssize_t i
        cdef int status = 0
        with nogil:
            for i in range(rows.shape[0]):
                status = self.evaluate(&rows[i, 0], rows.shape[1], &out[i])
                if status:
                    break
        if status:
            raise self.error


cdef class Flat(Callback):
    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        value[0] = 0
        return 0


cdef object new_vector(const double* x, Py_ssize_t n):
    cdef cnp.npy_intp size = n
    vector = cnp.PyArray_EMPTY(1, &size, cnp.NPY_DOUBLE, 0)
    memcpy(cnp.PyArray_DATA(vector), x, n * sizeof(double))
    return vector


cdef class PythonCallback(Callback):
    cdef object function

    def __init__(self, function):
        self.function = function

    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        with gil:
            try:
                result = self.function(new_vector(x, n))
                value[0] = result if isinstance(result, float) else single_number(result)
                return 0
            except BaseException as error:
                self.error = error
                return -1


cdef double single_number(result) except? -1:
    cdef cnp.ndarray array = cnp.PyArray_FROM_O(result)
    if cnp.PyArray_SIZE(array) != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"the function must return one real number, but returned {result!r}")
    return array.item()


cdef class CompiledCallback(Callback):
    cdef compiled_function function
    cdef void* user_data
    cdef object owner

    def __init__(self, low_level_callable):
        # SciPy has no public way to the capsule, whose context is the user data.
        capsule = tuple.__getitem__(low_level_callable, 0)
        self.function = <compiled_function>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
        self.user_data = PyCapsule_GetContext(capsule)
        self.owner = low_level_callable

    cdef int evaluate(self, const double* x, Py_ssize_t n, double* value) noexcept nogil:
        value[0] = self.function(x, n, self.user_data)
        return 0
