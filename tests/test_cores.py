"""Work that is cut up for many cores gives the right answer, and the same bits as on one."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

from fastlogit.data.dense import dense_part
from fastlogit.data.design import Basis, Design
from fastlogit.data.sparse import sparse_part
from fastlogit.kernels import program as programs
from fastlogit.kernels import threads, vectors
from fastlogit.kernels.cholesky import inverse_factor_in_blocks
from fastlogit.kernels.products import TallMatrix
from fastlogit.kernels.program import ONES, by_row
from fastlogit.optimize.curvature.whitening import whiten
from tests.test_guest import run


@pytest.fixture
def most_workers(monkeypatch):
    """Lets programs have more threads than Numba does, and records how many each loop asked for."""
    counts = [0]

    def run_plan(plan, n_workers, cost):
        counts.append(n_workers)
        threads.for_each(lambda worker: threads._serial_call()(plan, worker), n_workers, n_workers)

    monkeypatch.setattr(programs, "run_plan", run_plan)
    return counts


def plain_basis(design):
    return Basis(np.zeros(design.n_columns), np.ones(design.n_columns))


@pytest.mark.parametrize(
    "n_dense, n_sparse, k, precise",
    [(511, 0, 1, False), (512, 0, 1, True), (333, 0, 1, False), (50, 0, 8, False), (300, 40, 1, True)],
)
def test_a_gram_matrix_in_bands(n_dense, n_sparse, k, precise, most_workers):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2100, n_dense))
    S = sp.random_array((len(X), n_sparse), density=0.1, rng=rng, format="csr")
    design = Design([dense_part(X), sparse_part(S, 1)] if n_sparse else [dense_part(X)], len(X))
    factor = rng.random((len(X), k))
    program = design.gram_program(k, 0.0)
    gram = design.gram(program, plain_basis(design), by_row(factor), k, precise)
    program.run(1)
    alone = gram()
    Z = np.einsum("ij,ic->ijc", np.column_stack([X, S.toarray(), np.ones(len(X))]), factor).reshape(len(X), -1)
    np.testing.assert_allclose(alone, Z.T @ Z, atol=1e-9 if precise else 1e-3)
    for n_threads in 2, 5, 16, 16, 64:
        most_workers.clear()
        program.run(n_threads)
        assert n_threads < 16 or most_workers[-2] > program.n_chunks  # the last loop merges the chunks
        assert np.array_equal(gram(), alone)


def test_a_sum_outside_the_bands_is_added_once(most_workers):
    X = np.random.default_rng(0).standard_normal((2000, 400))
    design = Design([dense_part(X)], len(X))
    program = design.gram_program(1, 0.0)
    count = program.sums()
    program.add(vectors.add_rows, ONES, 1, count)
    design.gram(program, plain_basis(design), ONES, 1)
    program.run(16)
    assert program[count][0] == len(X)


@pytest.mark.parametrize("size", [1, 127, 128, 129, 384, 700])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_factor_in_blocks(size, dtype):
    Z = np.random.default_rng(size).standard_normal((2 * size, size))
    matrix = (Z.T @ Z / len(Z)).astype(dtype)
    before = matrix.copy()
    root = inverse_factor_in_blocks(matrix, 1)
    expected = np.linalg.inv(scipy.linalg.cholesky(matrix.astype(float), lower=True))
    assert root.dtype == dtype and not np.triu(root, 1).any()
    np.testing.assert_allclose(root, expected, atol=500 * np.finfo(dtype).eps)
    assert np.array_equal(inverse_factor_in_blocks(matrix, 5), root)
    assert np.array_equal(matrix, before)
    matrix[-1, -1] = 0
    assert inverse_factor_in_blocks(matrix, 5) is None


def test_aliased_columns_are_found_across_blocks_that_are_nearly_singular():
    Z = np.random.default_rng(0).standard_normal((1500, 1100))
    Z[:, 1:100:2] = Z[:, :100:2] + 1e-4 * Z[:, 1:100:2]
    Z[:, 300] = Z[:, 1] + Z[:, 130]
    Z[:, 1099] = Z[:, 300] - Z[:, 450]
    Z /= np.linalg.norm(Z, axis=0)
    assert np.flatnonzero(~whiten(Z.T @ Z, np.full(1100, 1e-13), 2).kept).tolist() == [300, 1099]


@pytest.mark.parametrize("shape", [(0, 5), (3, 1), (37, 13), (9001, 128)])
def test_a_tall_matrix_multiplies_on_either_side(shape):
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal(shape)
    tall = TallMatrix(matrix, threads.count_threads(None))
    for _ in range(2):
        long, short = (rng.standard_normal(size) for size in shape)
        np.testing.assert_allclose(tall.times(short), matrix @ short, atol=1e-11)
        np.testing.assert_allclose(tall.transpose_times(long), long @ matrix, atol=1e-11)


def test_wide_fits_give_the_same_bits_on_sixteen_threads():
    code = """
        import fastlogit
        wide = rng.standard_normal((5000, 1010))
        def estimates(n_jobs):
            result = fastlogit.regress(wide, y[:5000], n_jobs=n_jobs)
            classes = fastlogit.solve(X[:9000], np.arange(9000) % 40, "multinomial", l2=1.0, n_jobs=n_jobs)
            return [np.asarray(each).tobytes() for each in (result.params, result.bse, classes.coef)]
        assert estimates(1) == estimates(16)
    """
    run(code, NUMBA_NUM_THREADS="16")
