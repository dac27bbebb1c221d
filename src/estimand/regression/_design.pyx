"""Products with a design matrix, a tile of rows at a time.

A design is its dense columns, each wherever and however it lies in memory, followed by indexed
columns: a few (column, value) entries in each row, from factor codes or a sparse matrix.
"""

from libc.stdlib cimport free, malloc
from libc.string cimport memset

from estimand._core.vector cimport (
    WIDTH, add_sums, load, load_columns, load_strided, padded, prefetch, splat, store, vec,
)

cdef enum:
    # Rows in a register block of the Gram matrix: AVX-512 has twice the registers of the others.
    HEIGHT = 3 + WIDTH // 8
    CENTRE_SAMPLE = 9
    MANY_COLUMNS = 32

cdef double ONE = 1


cdef inline void add_gram_rows(
    const Tile* tile, const double* weights, Py_ssize_t first, int height, double* gram,
    Py_ssize_t stride, const double** ahead, Py_ssize_t lines,
) noexcept nogil:
    cdef double buffer[4 * BLOCK + 8]
    cdef double* weighted = <double*>((<size_t>buffer + 63) & ~<size_t>63)
    cdef vec sums[4][4]
    cdef vec left[4]
    cdef vec right
    cdef const double* others
    cdef const double* upcoming = ahead[0]
    cdef Py_ssize_t i, column
    cdef int r, c
    for r in range(height):
        others = tile.dense + (first + r) * PITCH
        for 0 <= i < tile.size by WIDTH:
            store(weighted + r * BLOCK + i, load(weights + i) * load(others + i))
    for column in range(0, first + height, 4):
        others = tile.dense + column * PITCH
        for r in range(height):
            for c in range(4):
                sums[r][c] = splat(0)
        for 0 <= i < tile.size by WIDTH:
            prefetch(upcoming)
            upcoming += lines
            for r in range(height):
                left[r] = load(weighted + r * BLOCK + i)
            for c in range(4):
                right = load(others + c * PITCH + i)
                for r in range(height):
                    sums[r][c] = sums[r][c] + left[r] * right
        for r in range(height):
            add_sums(
                gram + (first + r) * stride + column, sums[r][0], sums[r][1], sums[r][2], sums[r][3]
            )
    ahead[0] = upcoming


cdef inline const double* next_tile(const Column* last, const Tile* tile) noexcept nogil:
    """Where the following rows begin, in a design that is stored by rows."""
    return last.data + tile.which * last.batch_step + (tile.start + BLOCK - 1) * last.row_step


cdef inline void transpose(
    const double* source, Py_ssize_t step, const double* centre, Py_ssize_t n_columns,
    Py_ssize_t n_rows, double* out,
) noexcept nogil:
    """Neighbouring columns, in fours. Many are read along the rows, as they lie in memory."""
    cdef vec four[4]
    cdef Py_ssize_t i, j, k
    cdef const double* ahead
    for 0 <= i < n_rows by WIDTH:
        ahead = source + (i + 16) * step
        for j in range(0, n_columns, 4):
            for _ in range((WIDTH + 1) // 2 if n_columns > 4 else 0):
                prefetch(ahead)
                ahead += 8
            load_columns(source + i * step + j, step, four)
            for k in range(4):
                store(out + (j + k) * PITCH + i, four[k] - centre[j + k])


cdef class DesignKernel:
    """`blocks` are aligned float64 arrays of shape (batch, rows, columns), in any layout.

    `indices` number the indexed columns from the end of the dense ones, and increase along a row.
    Without `row_starts` and `values`, all rows have equally many entries, and these are ones.
    `reach` bounds the size of the entries in each indexed column.
    """

    def __init__(
        self, Py_ssize_t n_rows, bint intercept, list blocks, const int32_t[::1] indices=None,
        const int64_t[::1] row_starts=None, const double[::1] values=None,
        const double[::1] reach=None,
    ):
        cdef const double[:, :, :] block
        cdef Py_ssize_t j, filled = intercept
        self.owners = blocks, indices, row_starts, values
        self.n_rows = n_rows
        self.n_dense = intercept + sum([array.shape[2] for array in blocks])
        self.size = self.n_dense + (0 if reach is None else reach.shape[0])
        self.stride = (self.size + 3) // 4 * 4
        self.columns = <Column*>malloc((self.n_dense + 1) * sizeof(Column))
        if self.columns == NULL:
            raise MemoryError
        self.columns[0] = Column(&ONE, 0, 0)
        for block in blocks:
            for j in range(block.shape[2]):
                self.columns[filled] = Column(&ONE, block.strides[1] // 8, block.strides[0] // 8)
                if block.shape[0] and block.shape[1]:
                    self.columns[filled].data = &block[0, 0, j]
                filled += 1
        self.indexed_reach = reach
        if indices is not None and indices.shape[0]:
            self.indices, self.per_row = &indices[0], indices.shape[0] // n_rows
            if row_starts is not None:
                self.row_starts, self.values = &row_starts[0], &values[0]

    def __dealloc__(self):
        free(self.columns)

    cdef int open(self, Tile* tile, Py_ssize_t which, const double* centre) noexcept nogil:
        """Allocate a tile, whose `memory` the caller frees. Return -1 if there is none."""
        cdef Py_ssize_t n_columns = (self.n_dense + 3) // 4 * 4
        tile.which, tile.centre, tile.without_gram = which, centre, True
        tile.memory = malloc(n_columns * PITCH * sizeof(double) + 64)
        if tile.memory == NULL:
            return -1
        tile.dense = <double*>((<size_t>tile.memory + 63) & ~<size_t>63)
        memset(tile.dense + self.n_dense * PITCH, 0, (n_columns - self.n_dense) * PITCH * 8)
        return 0

    cdef void choose_centre(self, Py_ssize_t which, double* centre) noexcept nogil:
        """The median of a few rows, for each dense column after the intercept.

        Being one of the data, it is subtracted without error from values that share its offset.
        """
        cdef double sample[CENTRE_SAMPLE]
        cdef double value
        cdef Py_ssize_t i, j, k, row
        cdef Column column
        for j in range(1, self.n_dense):
            column = self.columns[j]
            for i in range(CENTRE_SAMPLE):
                row = (2 * i + 1) * self.n_rows // (2 * CENTRE_SAMPLE)
                value = column.data[which * column.batch_step + row * column.row_step]
                for k in range(i):
                    sample[k], value = min(sample[k], value), max(sample[k], value)
                sample[i] = value
            centre[j] = sample[CENTRE_SAMPLE // 2]

    cdef void read(self, Tile* tile, Py_ssize_t start, Py_ssize_t count) noexcept nogil:
        cdef Py_ssize_t i, k, step, group, j = 0, whole = count - count % WIDTH
        cdef const Column* column
        cdef const double* source
        cdef double* out
        cdef double centres[4]
        cdef double centre
        tile.start, tile.count, tile.size = start, count, padded(count)
        while j < self.n_dense:
            column, out = self.columns + j, tile.dense + j * PITCH
            step, group = column.row_step, 1
            source = column.data + tile.which * column.batch_step + start * step
            centre = tile.centre[j]
            while (
                j + group < self.n_dense and column[group].data == column.data + group
                and column[group].row_step == step and column[group].batch_step == column.batch_step
            ):
                group += 1
            if group >= MANY_COLUMNS:
                group -= group % 4
                transpose(source, step, tile.centre + j, group, whole, out)
            elif group >= 4:
                # A local copy, which the stores cannot alias, stays in registers.
                group = 4
                for k in range(4):
                    centres[k] = tile.centre[j + k]
                transpose(source, step, centres, 4, whole, out)
            else:
                group = 1
                if step == 0:
                    for 0 <= i < whole by WIDTH:
                        store(out + i, splat(source[0] - centre))
                elif step == 1:
                    for 0 <= i < whole by WIDTH:
                        prefetch(source + i + BLOCK)
                        store(out + i, load(source + i) - centre)
                else:
                    for 0 <= i < whole by WIDTH:
                        store(out + i, load_strided(source + i * step, step) - centre)
            for k in range(group):
                for i in range(whole, tile.size):
                    out[k * PITCH + i] = (
                        source[i * step + k] - tile.centre[j + k] if i < count else 0
                    )
            j += group

    cdef void add_product(self, const Tile* tile, const double* coef, double* out) noexcept nogil:
        cdef Py_ssize_t i, j, entry, whole = self.n_dense - self.n_dense % 4
        cdef const double* z
        cdef double total, a, b, c, d
        for j in range(0, whole, 4):
            z = tile.dense + j * PITCH
            a, b, c, d = coef[j], coef[j + 1], coef[j + 2], coef[j + 3]
            for 0 <= i < tile.size by WIDTH:
                store(
                    out + i,
                    load(out + i) + a * load(z + i) + b * load(z + PITCH + i)
                    + c * load(z + 2 * PITCH + i) + d * load(z + 3 * PITCH + i),
                )
        for j in range(whole, self.n_dense):
            z, a = tile.dense + j * PITCH, coef[j]
            for 0 <= i < tile.size by WIDTH:
                store(out + i, load(out + i) + a * load(z + i))
        if self.indices != NULL:
            coef += self.n_dense
            for i in range(tile.count):
                total = 0
                for entry in range(
                    first_entry(self, tile.start + i), first_entry(self, tile.start + i + 1)
                ):
                    total += coef[self.indices[entry]] * entry_value(self, entry)
                out[i] += total

    cdef void add_transposed_product(
        self, const Tile* tile, const double* values, double* out, double* squares
    ) noexcept nogil:
        """Also add each dense column's sum of squares to `squares`. Both have `stride` places."""
        cdef Py_ssize_t i, j, entry
        cdef vec sums[4]
        cdef vec norms[4]
        cdef vec z, v
        cdef double value
        cdef int k
        cdef const Column* last = self.columns + max(self.n_dense - 1, 0)
        cdef const double* ahead = next_tile(last, tile)
        cdef bint fetch = tile.without_gram and last.row_step > 1
        for j in range(0, self.n_dense, 4):
            for k in range(4):
                sums[k] = norms[k] = splat(0)
            for 0 <= i < tile.size by WIDTH:
                v = load(values + i)
                for k in range(4):
                    z = load(tile.dense + (j + k) * PITCH + i)
                    if fetch:
                        prefetch(ahead)
                        ahead += WIDTH
                    sums[k], norms[k] = sums[k] + z * v, norms[k] + z * z
            add_sums(out + j, sums[0], sums[1], sums[2], sums[3])
            add_sums(squares + j, norms[0], norms[1], norms[2], norms[3])
        if self.indices != NULL:
            out += self.n_dense
            for i in range(tile.count):
                value = values[i]
                for entry in range(
                    first_entry(self, tile.start + i), first_entry(self, tile.start + i + 1)
                ):
                    out[self.indices[entry]] += value * entry_value(self, entry)

    cdef void add_gram(self, const Tile* tile, const double* weights, double* gram) noexcept nogil:
        """Add to the lower triangle. Entries just above the diagonal are overwritten too."""
        cdef Py_ssize_t i, j, entry, other, first, n_dense = self.n_dense
        cdef Py_ssize_t whole = n_dense - n_dense % HEIGHT
        cdef const Column* last = self.columns + max(n_dense - 1, 0)
        cdef double* row
        cdef double weight
        # While the arithmetic runs, fetch the next tile of a design that is stored by rows.
        cdef Py_ssize_t rounds = 1 + n_dense // HEIGHT * (n_dense // 4 + 1) * BLOCK // (2 * WIDTH)
        cdef Py_ssize_t lines = min(8, BLOCK * last.row_step // rounds + 1) * (last.row_step > 1)
        cdef const double* ahead = next_tile(last, tile)
        for 0 <= j < whole by HEIGHT:
            add_gram_rows(tile, weights, j, HEIGHT, gram, self.stride, &ahead, lines)
        for j in range(whole, n_dense):
            add_gram_rows(tile, weights, j, 1, gram, self.stride, &ahead, lines)
        if self.indices == NULL:
            return
        for i in range(tile.count):
            first = first_entry(self, tile.start + i)
            for entry in range(first, first_entry(self, tile.start + i + 1)):
                weight = weights[i] * entry_value(self, entry)
                row = gram + (n_dense + self.indices[entry]) * self.stride
                for j in range(n_dense):
                    row[j] += weight * tile.dense[j * PITCH + i]
                row += n_dense
                for other in range(first, entry + 1):
                    row[self.indices[other]] += weight * entry_value(self, other)

    cdef void find_forms(self, const Tile* tile, const double* matrix, double* out) noexcept nogil:
        """x' matrix x for each row x, for a symmetric matrix. `out` has BLOCK places."""
        cdef vec inner[4]
        cdef const double* z = tile.dense
        cdef const double* line
        cdef double partial
        cdef Py_ssize_t i, j, k, r, first, entry, other, n_dense = self.n_dense
        memset(out, 0, BLOCK * sizeof(double))
        for 0 <= i < tile.size by 4 * WIDTH:
            for j in range(n_dense):
                line = matrix + j * self.size
                for r in range(4):
                    inner[r] = 0.5 * line[j] * load(z + j * PITCH + i + r * WIDTH)
                for k in range(j):
                    for r in range(4):
                        inner[r] = inner[r] + line[k] * load(z + k * PITCH + i + r * WIDTH)
                for r in range(4):
                    k = i + r * WIDTH
                    store(out + k, load(out + k) + 2 * inner[r] * load(z + j * PITCH + k))
        for i in range(tile.count if self.indices != NULL else 0):
            first = first_entry(self, tile.start + i)
            for entry in range(first, first_entry(self, tile.start + i + 1)):
                k = n_dense + self.indices[entry]
                line = matrix + k * self.size
                partial = 0.5 * line[k] * entry_value(self, entry)
                for j in range(n_dense):
                    partial += line[j] * z[j * PITCH + i]
                for other in range(first, entry):
                    partial += line[n_dense + self.indices[other]] * entry_value(self, other)
                out[i] += 2 * partial * entry_value(self, entry)

    cdef void add_by_group(
        self, const Tile* tile, const double* values, const Py_ssize_t* groups, double* out
    ) noexcept nogil:
        """Add each row, times its value, to its group's `size` places of `out`."""
        cdef Py_ssize_t i, j, entry
        cdef double* target
        for i in range(tile.count):
            target = out + groups[i] * self.size
            for j in range(self.n_dense):
                target[j] += values[i] * tile.dense[j * PITCH + i]
            for entry in range(
                first_entry(self, tile.start + i), first_entry(self, tile.start + i + 1)
            ):
                target[self.n_dense + self.indices[entry]] += values[i] * entry_value(self, entry)
