//! Function names as people write them in their source.

use cpp_demangle::{DemangleOptions, Symbol};

use super::Stack;

const FORTRAN_ENDINGS: [&str; 8] = ["f", "for", "ftn", "f77", "f90", "f95", "f03", "f08"];
const MAIN_PROGRAM: &str = "main program";

/// `file` is the source file, if it is known.
pub fn as_written(symbol: &str, file: Option<&str>) -> String {
    // What follows is a symbol version, or marks a compiler's copy or part: `.isra.0`, `.cold`.
    let symbol = symbol.split(['.', '@']).next().filter(|name| !name.is_empty()).unwrap_or(symbol);
    cpp(symbol).or_else(|| fortran(symbol, file)).unwrap_or_else(|| symbol.to_owned())
}

fn cpp(symbol: &str) -> Option<String> {
    // Without the prefix, a C function named `f` would be read as the type `float`.
    symbol.strip_prefix("_Z")?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()?;
    Some(name.replace("[abi:cxx11]", "").replace("__cxx11::", ""))
}

fn fortran(symbol: &str, file: Option<&str>) -> Option<String> {
    if matches!(symbol, "MAIN__" | "MAIN_" | "_QQmain") {
        return Some(MAIN_PROGRAM.into());
    }
    let gfortran = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    if let Some((module, procedure)) = gfortran().or_else(intel).or_else(flang) {
        return Some(format!("{module}::{procedure}"));
    }
    Stack::is_fortran_file(file?).then(|| symbol.strip_suffix('_').unwrap_or(symbol).into())
}

impl Stack {
    pub fn is_fortran_file(file: &str) -> bool {
        let ending = file.rsplit_once('.').map(|(_, ending)| ending.to_ascii_lowercase());
        ending.is_some_and(|ending| FORTRAN_ENDINGS.contains(&&*ending))
    }
}

#[cfg(test)]
mod tests {
    use super::as_written;

    #[test]
    fn symbols_read_as_in_the_source() {
        for (symbol, file, written) in [
            ("f", None, "f"),
            ("resize.constprop.0", None, "resize"),
            ("resize_", Some("halo.c"), "resize_"),
            ("resize_", Some("halo.F90"), "resize"),
            ("__halo_MOD_resize", None, "halo::resize"),
            ("halo_mp_resize_", None, "halo::resize"),
            ("_QMhaloPresize", None, "halo::resize"),
            ("MAIN__", None, "main program"),
            ("_ZN3sim4Halo6resizeEm.cold", None, "sim::Halo::resize"),
            ("_Z4growIdEPT_m", None, "grow<double>"),
            ("_ZdlPvm", None, "operator delete"),
            ("_Znot a name", None, "_Znot a name"),
        ] {
            assert_eq!(as_written(symbol, file), written);
        }
    }
}
