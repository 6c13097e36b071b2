//! Says why a registration went stale, whose fault that is, and what cures it.

use pinwatch_trace::{Catalog, Release, Route};

use crate::libraries::{Cache, cures};
use crate::report::{Finding, Role};
use crate::rules::Context;

const ALLOCATE_ONCE: &str =
    "in the code: allocate the buffer once, at its largest size, and keep it";

pub fn how_released(story: &Finding, release: Release) -> String {
    let how = match release.route {
        Route::Unmap => "by unmapping them",
        Route::Overlay => "by mapping new ones over them (mmap with MAP_FIXED)",
        Route::Discard => "by discarding them with madvise",
        Route::DiscardLocked => "with MADV_DONTNEED_LOCKED",
        Route::Remap => "by moving them with mremap",
        Route::RemapOver => "by moving other pages over them with mremap",
        Route::Detach => "by detaching their shared memory segment",
        Route::Heap => "by giving heap memory back to the kernel",
        Route::File => "by removing them from the mapped file, without unmapping them",
        Route::Unseen => "without going through libc, for example by a raw system call",
    };
    format!("{} released the pages {how}", story.api(Role::Release))
}

/// `observed` is the process, if it really ran with that cache.
pub fn blame_cache(
    story: Finding,
    release: Release,
    cache: &Cache,
    observed: Option<&Context>,
) -> Finding {
    let (how, title) = (how_released(&story, release), &cache.title);
    let (cause, flaw) = if cache.hears_release(release.route, release.by_driver) {
        (
            format!(
                "{how}. {title} normally intercepts such a release, but its cache kept the \
                 registration"
            ),
            "whose memory hooks were replaced by another library's, or relied on a component that \
             promised to forward releases and did not",
        )
    } else {
        (
            format!(
                "{how}. {title} does not intercept such a release, so its cache keeps the old \
                 registration"
            ),
            "which assumes that it sees every release",
        )
    };
    let catalog = observed.map(|context| &context.trace.catalog);
    let fixes = cures::guard(cache, catalog).into_iter().chain(code_cures(release)).collect();
    with_cache_at_fault(Finding { cause, fixes, ..story }, cache, catalog, flaw)
}

pub fn blame_device_cache(story: Finding, cache: &Cache, context: &Context) -> Finding {
    let (release, title) = (story.api(Role::Release), &cache.title);
    let cause = format!("{release} released the device memory, but {title} kept its registration");
    let finding = Finding { cause, fixes: vec![ALLOCATE_ONCE.into()], ..story };
    let flaw = "which did not notice that the block had changed";
    with_cache_at_fault(finding, cache, Some(&context.trace.catalog), flaw)
}

/// Blames `cache` for its `flaw`, and makes turning it off the first cure.
fn with_cache_at_fault(
    mut finding: Finding,
    cache: &Cache,
    observed: Option<&Catalog>,
    flaw: &str,
) -> Finding {
    let (cure, title) = (cures::turn_off(cache, observed), &cache.title);
    finding.fixes.insert(0, cure.advice);
    let fault =
        format!("the program is correct. The bug is in the registration cache of {title}, {flaw}");
    Finding { fault, settings: cure.settings, ..finding }
}

pub fn blame_window(story: Finding) -> Finding {
    Finding {
        cause: format!(
            "{} released pages of a window, but a window keeps using the pages that were \
             registered when it was created",
            story.api(Role::Release)
        ),
        fault: "the bug is in the program, which must keep a window's memory until the window is \
                freed"
            .into(),
        fixes: vec![
            "release the memory only after MPI_Win_free or MPI_Win_detach; to clear a \
                     window, use memset"
                .into(),
        ],
        ..story
    }
}

/// Blames the program or library that made a registration itself, outside any cache.
pub fn blame_owner(story: Finding) -> Finding {
    let undo = match story.api(Role::Registration) {
        "ncclCommRegister" => "ncclCommDeregister",
        "ncclCommWindowRegister" => "ncclCommWindowDeregister",
        "ucp_mem_map" => "ucp_mem_unmap",
        "cxil_map" => "cxil_unmap",
        _ => "ibv_dereg_mr or the call of the library that registered it",
    };
    let remapping = (story.api(Role::Release) == "cuMemUnmap").then(|| {
        "if an allocator unmapped it, keep registered memory out of that allocator: in PyTorch, \
         turn expandable_segments off"
            .to_owned()
    });
    let fix =
        format!("deregister the memory first, with {undo}, and register the new memory afterwards");
    Finding {
        cause: format!(
            "{} released the pages while they were still registered",
            story.api(Role::Release)
        ),
        fault: "the bug is in the program, or in the library that registered the memory. MPI's \
                registration cache was not involved"
            .into(),
        fixes: [fix].into_iter().chain(remapping).collect(),
        ..story
    }
}

pub fn code_cures(release: Release) -> Vec<String> {
    let other = match release.route {
        _ if release.by_driver => {
            "or allocate it with posix_memalign, pin it with cudaHostRegister, and call \
             cudaHostUnregister before free"
        }
        Route::File => {
            "or unmap the buffer before its file loses the pages, and map it again afterwards"
        }
        Route::Unmap | Route::Heap => "or remove the other library that hooks memory calls",
        _ => "or release it with libc's munmap or free, which registration caches intercept",
    };
    vec![format!("{ALLOCATE_ONCE}; {other}")]
}
