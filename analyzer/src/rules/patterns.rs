//! Recognizes the well-known ways in which a language frees a buffer behind the program's back.

use super::{freed_in_flight, use_after_release};
use crate::report::{Finding, Location, Role, Step};
use crate::symbols::Stack;

struct Pattern {
    name: &'static str,
    /// Opens the finding's message.
    lead: &'static str,
    cause: &'static str,
    cure: &'static str,
    /// The rule's own cures cannot be followed, since the program has no name for the buffer.
    is_only_cure: bool,
}

const FORTRAN_SECTION: Pattern = Pattern {
    name: "fortran-temporary",
    lead: "Fortran passed a temporary copy of an array section",
    cause: "the section is not contiguous, so the compiler copies it for the call, and frees the \
            copy as soon as the call returns. The transfer then goes on in freed memory",
    cure: "copy the array section into a contiguous array with the ASYNCHRONOUS attribute, and \
           keep that until the transfer is complete; or pass the section's first element with a \
           derived datatype from MPI_Type_vector or MPI_Type_create_subarray",
    is_only_cure: true,
};

const FORTRAN_COPY: Pattern = Pattern {
    lead: "Fortran passed a temporary copy of an array section or an expression",
    cause: "the compiler copies an expression, or an array section that is not contiguous, and \
            frees the copy as soon as the call returns. The transfer then goes on in freed memory",
    ..FORTRAN_SECTION
};

const GROWN_VECTOR: Pattern = Pattern {
    name: "vector-growth",
    lead: "a std::vector grew and moved its elements",
    cause: "a vector that outgrows its capacity moves to a new block and frees the old one, so \
            the pointer that data() gave earlier is no longer valid",
    cure: "call reserve() with the largest size before you pass data() to a transfer, or let the \
           vector grow only while no request uses it",
    is_only_cure: false,
};

const NUMPY_TEMPORARY: Pattern = Pattern {
    name: "numpy-temporary",
    lead: "a temporary NumPy array was freed",
    cause: "the expression in the call makes a new array, and Python frees it as soon as nothing \
            refers to it. In mpi4py, only the request does",
    cure: "keep the request and wait for it, and give the array a name until then: \
           buffer = ...; request = comm.Isend(buffer, ...); request.Wait()",
    is_only_cure: true,
};

const NUMPY_ARRAY: Pattern = Pattern {
    name: "numpy-array",
    lead: "NumPy freed an array that was still in use",
    cause: "an array's memory is freed when the array is resized, or when its last reference \
            goes: by del, by a new assignment, or by the return of its function",
    cure: "keep both the array and its request, for example in a list, until Wait or Waitall has \
           returned",
    is_only_cure: false,
};

/// The members of `std::vector` that move its elements, in libstdc++ and in libc++.
const GROWING_MEMBERS: [&str; 10] = [
    "reserve",
    "_M_realloc_insert",
    "_M_realloc_append",
    "_M_default_append",
    "_M_fill_insert",
    "_M_range_insert",
    "__append",
    "__push_back_slow_path",
    "__emplace_back_slow_path",
    "__swap_out_circular_buffer",
];

/// NumPy's calls whose result is, or may be, a new array.
const COPYING_CALLS: [&str; 9] = [
    ".copy",
    ".astype",
    ".flatten",
    ".array",
    ".ascontiguousarray",
    ".zeros",
    ".ones",
    ".empty",
    ".arange",
];

pub(super) fn apply(finding: &mut Finding) {
    let Some(pattern) = recognize(finding) else { return };
    finding.pattern = Some(pattern.name.into());
    finding.message = format!("{}: {}", pattern.lead, finding.message);
    finding.cause = pattern.cause.into();
    if pattern.is_only_cure {
        finding.fixes.clear();
    }
    finding.fixes.insert(0, pattern.cure.into());
}

fn recognize(finding: &Finding) -> Option<Pattern> {
    let step = |role| finding.events.iter().find(|step| step.role == role);
    let is_in_flight = finding.rule == freed_in_flight::RULE.name;
    if !is_in_flight && finding.rule != use_after_release::RULE.name {
        return None;
    }
    let release = step(Role::Release).filter(|it| matches!(&*it.call, "free" | "realloc"))?;
    let site = release.site.as_ref()?;
    let inner = &release.stack[..release.stack.iter().position(|frame| frame == site)?];
    if is_growing_vector(inner) {
        return Some(GROWN_VECTOR);
    }
    let transfer = step(Role::Transfer)?;
    let is_numpy = |frame: &Location| {
        frame.module_name().is_some_and(|it| it.starts_with("_multiarray_umath"))
    };
    if inner.iter().any(is_numpy) {
        let is_temporary = is_in_flight && sends_expression(transfer);
        return Some(if is_temporary { NUMPY_TEMPORARY } else { NUMPY_ARRAY });
    }
    fortran_temporary(transfer, release, site)
}

/// `inner` has the frames between the free and the user's line.
fn is_growing_vector(inner: &[Location]) -> bool {
    let mut names = inner.iter().filter_map(|frame| frame.function.as_deref());
    let is_member =
        |name: &str| ["std::vector<", "std::__1::vector<"].iter().any(|it| name.starts_with(it));
    // A destructor on the way frees an element's memory, not the vector's.
    let is_destructor = |name: &str| name.contains('~') && !name.contains("~__split_buffer");
    names.find(|name| is_member(name) || is_destructor(name)).is_some_and(|name| {
        is_member(name) && GROWING_MEMBERS.iter().any(|it| name.contains(&format!(">::{it}")))
    })
}

/// The compiler frees its copy in the very statement that started the transfer.
fn fortran_temporary(transfer: &Step, release: &Step, site: &Location) -> Option<Pattern> {
    let is_fortran = site.line.is_some() && Stack::is_fortran_file(site.file.as_ref()?);
    let source = release.source.as_ref()?.to_ascii_lowercase();
    let code = source.split('!').next().unwrap_or_default();
    let wrappers = transfer.own_frames().position(|frame| frame.identity() == site.identity())?;
    // Above a wrapper, the line may instead free a whole array by assignment or as `intent(out)`.
    let is_call = wrappers == 0 || (code.contains("call ") && code.contains(':'));
    if !is_fortran || !is_call || release.call != "free" || code.contains(';') {
        return None;
    }
    Some(if code.contains(':') { FORTRAN_SECTION } else { FORTRAN_COPY })
}

/// Whether the Python line shows a first argument that computes a new array.
fn sends_expression(transfer: &Step) -> bool {
    let method = format!(".{}(", transfer.api.trim_start_matches("MPI_").trim_end_matches("_c"));
    let arguments = transfer.source.as_ref().and_then(|line| line.split_once(&method));
    let Some((_, arguments)) = arguments else { return false };
    let mut brackets = 0;
    // A leading bracket opens mpi4py's list of buffer, count and datatype.
    for character in arguments.trim_start_matches(['[', '(', '*', ' ']).chars() {
        match character {
            '[' => brackets += 1,
            ']' if brackets > 0 => brackets -= 1,
            _ if brackets > 0 => {}
            ',' | ')' | ']' => return false,
            '+' | '-' | '*' | '/' | '@' => return true,
            '(' => {
                let (callee, _) = arguments.split_once('(').unwrap_or_default();
                return COPYING_CALLS.iter().any(|name| callee.ends_with(name));
            }
            _ => {}
        }
    }
    false
}
