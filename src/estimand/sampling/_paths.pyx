"""Paths of a Markov chain on finitely many states."""

from libc.stdint cimport uint64_t

from estimand._core.random cimport Stream, next_uniform, open_stream


def walk(
    const double[:, ::1] cumulative, const Py_ssize_t[:, ::1] guide, const uint64_t[::1] key,
    uint64_t index, Py_ssize_t[:, :] paths,
):
    """Continue each row from its first state, by inversion with a guide table (Chen and Asau).

    ``guide[i, j]`` counts the entries of ``cumulative[i]`` up to j / guide.shape[1], a power of 2.
    """
    cdef Py_ssize_t path, step, state, following
    cdef double level
    cdef Stream stream
    with nogil:
        open_stream(&stream, &key[0], index)
        for path in range(paths.shape[0]):
            state = paths[path, 0]
            for step in range(1, paths.shape[1]):
                level = next_uniform(stream.state)
                following = guide[state, <Py_ssize_t>(level * guide.shape[1])]
                while cumulative[state, following] <= level:
                    following += 1
                paths[path, step] = state = following
