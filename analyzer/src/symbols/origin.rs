//! Tells the user's code from the libraries under it.

use pinwatch_trace::libraries;

use super::Stack;
use super::api::starts_with_word;
use crate::report::{Location, file_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Code that acts for its caller: the language's runtime, MPI, the network, CUDA.
    Runtime,
    Interpreter,
    /// Installed software, which is the place to show only if the user's own is not on the stack.
    Package,
    Own,
}

/// File names up to `.so` or a version, apart from the communication [`libraries`].
/// A star stands for any ending.
const RUNTIME_LIBRARIES: &str = "\
    ld ld-linux* linux-vdso libc libm libdl librt libpthread libgcc_s libstdc++ libc++ libc++abi \
    libgfortran libgomp libomp libiomp5 libifcore* libflang* libnvf libnvomp libnvc libffi libnuma \
    libasan libtsan libjemalloc libtcmalloc* libmimalloc libtbbmalloc* libhugetlbfs libpinwatch \
    libhwloc libevent* libcuda libcudart libnvidia-*";
const RUNTIME_SOURCES: [&str; 8] = [
    "/optix_stubs.h",
    "/usr/include/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysroot/usr/include/",
    "/include/cuda_runtime",
    "/include/crt/",
];
const PACKAGE_SOURCES: [&str; 4] =
    ["/include/thrust/", "/include/cccl/", "/include/cuda/", "/include/cub/"];
const PACKAGE_DIRECTORIES: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// Python packages whose allocations and transfers are those that the script asked for.
const BINDINGS: [&str; 8] = [
    "/mpi4py/",
    "/numpy/",
    "/cupy/",
    "/cupy_backends/",
    "/torch/",
    "/jaxlib/",
    "/numba/",
    "/cuda/bindings/",
];
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/lib", "/usr/bin/", "/lib/", "/lib64/"];
/// How the inner functions of nvcc's static runtime begin.
const STATIC_RUNTIME: [&str; 4] = ["libcudart_static_", "__cudart", "cudart::", "__cuda"];

pub fn of_each(frames: &[Location]) -> Vec<Origin> {
    let mut origins: Vec<Origin> = frames.iter().map(of).collect();
    // A static CUDA runtime is part of its caller's file. Its frames have no lines, and end at
    // the function that was called.
    let entry = frames.iter().zip(&origins).position(|(frame, &origin)| {
        let is_entry = frame.function.as_ref().is_some_and(|name| starts_with_word(name, "cuda"));
        is_entry || (origin != Origin::Runtime && (frame.line.is_some() || frame.module.is_none()))
    });
    if let Some(entry) = entry.filter(|&entry| frames[entry].file.is_none()) {
        origins[..=entry].fill(Origin::Runtime);
    }
    origins
}

/// The index of the user's own frame.
pub fn site(frames: &[Location], origins: &[Origin]) -> Option<usize> {
    let from = |origin| (0..frames.len()).filter(move |&index| origins[index] == origin);
    (from(Origin::Own).find(|&index| frames[index].line.is_some()))
        .or_else(|| from(Origin::Own).next())
        .or_else(|| from(Origin::Package).find(|&index| frames[index].module.is_none()))
        .or_else(|| from(Origin::Package).next())
}

/// See [`super::Stack::library`].
pub fn library(frames: &[Location], origins: &[Origin]) -> Option<(usize, usize)> {
    let is_foreign = |index: &usize| origins[*index] != Origin::Runtime;
    let inner = (0..frames.len()).find(is_foreign)?;
    let module = frames[inner].module.as_ref().filter(|it| file_name(it).contains(".so"))?;
    let outside =
        (inner..frames.len()).find(|&index| frames[index].module.as_ref() != Some(module))?;
    let caller = outside + site(&frames[outside..], &origins[outside..])?;
    Some(((0..caller).rfind(is_foreign)?, caller))
}

impl Stack {
    /// The positions of the frames that led to the user's own, up to `main`. Runtime code is left
    /// out, and a recursive function is listed once.
    pub fn callers(&self) -> Vec<usize> {
        let (frames, origins) = (&self.frames, of_each(&self.frames));
        let Some(own) = site(frames, &origins) else { return Vec::new() };
        let mut listed = vec![own];
        for (index, frame) in frames.iter().enumerate().skip(own + 1) {
            if frames[index - 1].function.as_deref() == Some("main") && frame.module.is_some() {
                break;
            }
            let is_repeat = listed.iter().any(|&it| frames[it].shares_function_with(frame));
            if !is_repeat && (origins[index] == Origin::Own || origins[index] == origins[own]) {
                listed.push(index);
            }
        }
        listed.split_off(1)
    }

    /// The position of the frame that made the call, if that lies in a shared library.
    pub fn library_frame(&self) -> Option<usize> {
        let origins = of_each(&self.frames);
        let inner = origins.iter().position(|&origin| origin != Origin::Runtime)?;
        let module = self.frames[inner].module.as_ref()?;
        let is_library = origins[inner] != Origin::Interpreter
            && file_name(module).contains(".so")
            && !contains_any(module, &BINDINGS);
        is_library.then_some(inner)
    }
}

fn of(frame: &Location) -> Origin {
    let file = frame.file.as_deref().unwrap_or_default();
    let function = frame.function.as_deref().unwrap_or_default();
    let Some(module) = &frame.module else {
        return of_script(file);
    };
    let name = file_name(module);
    if is_interpreter(module) {
        Origin::Interpreter
    } else if is_runtime_library(name)
        || is_mpi_wrapper(function)
        // nvcc generates one for each kernel.
        || function.starts_with("__device_stub_")
        || contains_any(file, &RUNTIME_SOURCES)
        || (file.is_empty() && is_linked_in(function))
    {
        Origin::Runtime
    } else if contains_any(module, &PACKAGE_DIRECTORIES)
        || contains_any(file, &PACKAGE_SOURCES)
        || SYSTEM_DIRECTORIES.iter().any(|directory| module.starts_with(directory))
    {
        Origin::Package
    } else {
        Origin::Own
    }
}

fn of_script(file: &str) -> Origin {
    if file.is_empty() {
        Origin::Runtime
    } else if contains_any(file, &PACKAGE_DIRECTORIES) || is_command(file) {
        Origin::Package
    } else if file.starts_with("<frozen ")
        || contains_any(file, &["/lib/python3", "/lib64/python3"])
    {
        Origin::Interpreter
    } else {
        Origin::Own
    }
}

/// Whether the script is a launcher that pip generated for an installed program.
fn is_command(script: &str) -> bool {
    script.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['/', '.']))
}

fn is_interpreter(module: &str) -> bool {
    let version = file_name(module).trim_start_matches("lib").strip_prefix("python");
    version.is_some_and(|version| version.is_empty() || version.starts_with(['2', '3']))
        || module.contains("/lib-dynload/")
}

fn is_runtime_library(name: &str) -> bool {
    let Some((stem, _)) = name.split_once(".so") else {
        return false;
    };
    // Old glibc has `libc-2.17.so`, and wheels carry copies such as `libcudart-d0da41ae.so.11`.
    let unversioned = stem.split_once('-').map_or(stem, |(start, _)| start);
    libraries::find(name.as_bytes()).is_some()
        || RUNTIME_LIBRARIES.split(' ').any(|known| match known.strip_suffix('*') {
            Some(start) => stem.starts_with(start),
            None => stem == known || unversioned == known,
        })
}

/// Recognizes a profiling tool's wrapper, wherever it is linked. The standard reserves the prefix.
fn is_mpi_wrapper(function: &str) -> bool {
    function.starts_with("MPI_") || function.starts_with("PMPI_")
}

/// Runtime code that ends up in the user's own file.
fn is_linked_in(function: &str) -> bool {
    function == "_start"
        || ["std::", "__gnu_cxx::", "operator new", "operator delete", "_gfortran_"]
            .iter()
            .chain(&STATIC_RUNTIME)
            .any(|start| function.starts_with(start))
}

fn contains_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame is `module function file`, with `-` for a part that it lacks.
    fn site_among(frames: &[&str]) -> Option<usize> {
        let parse = |frame: &&str| {
            let mut parts = frame.split(' ').map(|part| (part != "-").then(|| part.to_owned()));
            let [module, function, file] = std::array::from_fn(|_| parts.next().flatten());
            let line = file.as_ref().map(|_| 1);
            Location { module, function, file, line, ..Location::default() }
        };
        let frames: Vec<Location> = frames.iter().map(parse).collect();
        site(&frames, &of_each(&frames))
    }

    #[test]
    fn libraries_are_passed_over_even_if_they_have_lines() {
        for library in [
            "libc-2.17.so",
            "libmpi.so.40",
            "libmpi_usempif08.so",
            "mca_btl_openib.so",
            "libuct_ib.so.0",
            "librxe-rdmav34.so",
            "libverbs-fi.so",
            "libcudart-d0da41ae.so.11.0",
        ] {
            let frame = format!("/opt/{library} inner inner.c");
            assert_eq!(site_among(&[&frame, "/app main app.c"]), Some(1), "{library}");
            assert_eq!(site_among(&[&frame]), None, "{library}");
        }
    }

    #[test]
    fn a_similar_name_is_the_users() {
        for module in ["libcore.so", "libmpisolver.so", "libcudart_helpers.so", "python_bridge"] {
            let frame = format!("/opt/{module} cudaStage stage.c");
            assert_eq!(site_among(&[&frame, "/app main app.c"]), Some(0), "{module}");
        }
    }

    #[test]
    fn a_static_runtime_and_its_header_are_passed_over() {
        let frames = [
            "/app libcudart_static_8b73e19b -",
            "/app cudaHostAlloc -",
            "/app cudaMallocHost<double> /cuda/include/cuda_runtime.h",
            "/app stage stage.cu",
        ];
        assert_eq!(site_among(&frames), Some(3));
    }

    #[test]
    fn an_installed_program_is_shown_at_its_innermost_frame() {
        assert_eq!(site_among(&["/usr/lib/liblammps.so.0 grow -", "/usr/bin/lmp main -"]), Some(0));
        let frames = [
            "/venv/site-packages/torch/libc10.so allocate -",
            "- step /venv/site-packages/trainer/loop.py",
            "- <module> /venv/bin/train",
        ];
        assert_eq!(site_among(&frames), Some(1));
    }
}
