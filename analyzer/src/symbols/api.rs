//! Recognizes the functions that programs call, under the names that libraries give them inside.

const MEMORY_CALLS: &str = "malloc calloc realloc reallocarray free posix_memalign aligned_alloc \
    memalign valloc malloc_trim mmap munmap mremap madvise brk sbrk shmat shmdt dlclose fork \
    system popen ibv_reg_mr ibv_dereg_mr ucp_mem_map ucp_mem_unmap";
const ALIAS_PREFIXES: [&str; 6] = ["__GI_", "__libc_", "__", "je_", "tc_", "mi_"];
const FORTRAN_SUFFIXES: [&str; 6] = ["_f08ts", "_f08", "_fts", "_cdesc", "_cptr", "_f"];

/// `None` for a function that programs do not call.
pub fn public_name(function: &str) -> Option<String> {
    if function.starts_with("operator new") || function.starts_with("operator delete") {
        return Some(function.into());
    }
    gpu(function).or_else(|| mpi(function)).or_else(|| memory(function))
}

pub fn starts_with_word(function: &str, prefix: &str) -> bool {
    function.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

fn gpu(function: &str) -> Option<String> {
    // Templates wrap some calls, and headers rename others: `cudaMemcpy_ptds`, `cuMemFree_v2`.
    let name = function.split(['<', '_']).next()?;
    let is_public = ["cuda", "cu", "nccl"].iter().any(|prefix| starts_with_word(name, prefix));
    is_public.then(|| name.into())
}

fn mpi(function: &str) -> Option<String> {
    let lower = function.rsplit("::").next()?.trim_end_matches('_').to_ascii_lowercase();
    let bare = FORTRAN_SUFFIXES.iter().find_map(|suffix| lower.strip_suffix(suffix));
    let (prefix, name) = bare.unwrap_or(&lower).split_once('_')?;
    let prefix = match prefix {
        "mpi" | "pmpi" | "pmpir" => "MPI",
        "mpix" | "pmpix" => "MPIX",
        // Open MPI's Fortran entry points, as against its many other `ompi_` functions.
        "ompi" if bare.is_some() => "MPI",
        _ => return None,
    };
    let (first, rest) = name.split_at_checked(1)?;
    Some(format!("{prefix}_{}{rest}", first.to_ascii_uppercase()))
}

fn memory(function: &str) -> Option<String> {
    let name = ALIAS_PREFIXES.iter().fold(function, |name, prefix| name.trim_start_matches(prefix));
    let name = if name == "cfree" { "free" } else { name.trim_end_matches("64") };
    MEMORY_CALLS.split(' ').any(|call| call == name).then(|| name.into())
}

#[cfg(test)]
mod tests {
    use super::public_name;

    #[test]
    fn aliases_and_bindings_give_the_documented_name() {
        for (name, functions) in [
            ("MPI_Isend", &["PMPI_Isend", "pmpi_isend__", "MPI_ISEND", "ompi_isend_f"][..]),
            ("MPI_Free_mem", &["mpi_free_mem_f08_", "mpi_free_mem_f08ts_"]),
            ("cudaMallocHost", &["cudaMallocHost", "cudaMallocHost<double>"]),
            ("cudaMemcpy", &["cudaMemcpy_ptds"]),
            ("free", &["cfree", "__GI___libc_free", "tc_free"]),
            ("operator delete[]", &["operator delete[]"]),
        ] {
            for function in functions {
                assert_eq!(public_name(function).as_deref(), Some(name), "{function}");
            }
        }
    }

    #[test]
    fn inner_functions_have_none() {
        for function in ["ompi_request_default_wait", "MPIR_Bcast", "_int_free", "cudart::init"] {
            assert_eq!(public_name(function), None, "{function}");
        }
    }
}
