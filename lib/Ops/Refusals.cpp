// The table of refused ops.
#include "Refusals.h"

namespace fusec {

std::span<const Refusal> refusals() {
  static const std::vector<Refusal> table{
      {needsSolver,
       {"_linalg_det",
        "_linalg_eig*",
        "_linalg_slogdet",
        "_linalg_solve_ex",
        "_linalg_svd",
        "cholesky*",
        "det",
        "geqrf",
        "inverse",
        "linalg_cholesky*",
        "linalg_cond",
        "linalg_det",
        "linalg_eig*",
        "linalg_householder_product",
        "linalg_inv*",
        "linalg_ldl_*",
        "linalg_lstsq",
        "linalg_lu*",
        "linalg_matrix_exp",
        "linalg_matrix_rank",
        "linalg_pinv",
        "linalg_qr",
        "linalg_slogdet",
        "linalg_solve*",
        "linalg_svd*",
        "linalg_tensorinv",
        "linalg_tensorsolve",
        "logdet",
        "lu_solve",
        "nuclear_norm",
        "orgqr",
        "ormqr",
        "pinverse",
        "qr",
        "slogdet",
        "svd",
        "triangular_solve"}},
      {"needs sparse tensors, which fusec does not have",
       {"_sparse_*", "_to_sparse*", "coalesce", "hspmm", "smm", "sparse_*", "sspaddmm",
        "to_sparse*"}},
      {"has a result whose size depends on data, but fusec must know every size at launch",
       {"_unique*", "argwhere", "bincount", "masked_select", "nonzero", "nonzero_numpy",
        "unique_*"}},
  };
  return table;
}

std::optional<std::string_view> whyRefused(std::string_view name) {
  for (const Refusal &refusal : refusals())
    for (std::string_view pattern : refusal.names)
      if (pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                 : name == pattern)
        return refusal.reason;
  return std::nullopt;
}

} // namespace fusec
