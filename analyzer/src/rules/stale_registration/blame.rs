//! Says why a registration went stale, whose fault that is, and what cures it.

use pinwatch_trace::{Release, Route};

use crate::libraries::{Cache, cures};
use crate::report::{Finding, Role};
use crate::rules::Context;

pub fn how_released(story: &Finding, release: Release) -> String {
    let how = match release.route {
        Route::Unmap => "by unmapping them",
        Route::Overlay => "by laying a fixed mapping over them",
        Route::Discard => "by discarding them with madvise",
        Route::DiscardLocked => "with MADV_DONTNEED_LOCKED",
        Route::Remap => "by moving them with mremap",
        Route::RemapOver => "by moving other pages over them with mremap",
        Route::Detach => "by detaching their segment",
        Route::Heap => "by giving heap memory back to the kernel",
        Route::File => "by cutting them out of their file, which unmaps nothing",
        Route::Unseen => "by a route that bypasses libc, such as a raw system call",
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
    let (cause, fault) = if cache.hears_release(release.route, release.by_driver) {
        (
            format!(
                "{how}. The hooks of {title} should hear that, yet its cache kept the registration"
            ),
            "a library's: the hooks were displaced by another library's, or a component promised to forward releases and did not",
        )
    } else {
        (
            format!(
                "{how}. The hooks of {title} do not hear that, so its cache keeps the registration"
            ),
            "a library's: the program's calls are legal, and the cache assumes that it hears of every release",
        )
    };
    let catalog = observed.map(|context| &context.trace.catalog);
    let (cure, guard) = (cures::turn_off(cache, catalog), cures::guard(cache, catalog));
    let fixes = [cure.advice].into_iter().chain(guard).chain(code_cures(release)).collect();
    Finding { cause, fault: fault.into(), fixes, settings: cure.settings, ..story }
}

pub fn blame_device_cache(story: Finding, cache: &Cache, context: &Context) -> Finding {
    let cure = cures::turn_off(cache, Some(&context.trace.catalog));
    Finding {
        cause: format!("{} released the device memory, and the cache of {} kept its registration", story.api(Role::Release), cache.title),
        fault: "a library's: the program's calls are legal, and the cache did not notice that the block had changed".into(),
        fixes: vec![cure.advice, "in the code: allocate the buffer once, at its largest size, and keep it".into()],
        settings: cure.settings,
        ..story
    }
}

pub fn blame_window(story: Finding) -> Finding {
    Finding {
        cause: format!("{} released pages of a window, which keeps the registration that it was made with", story.api(Role::Release)),
        fault: "the program's: a window's memory must stay until the window is freed".into(),
        fixes: vec!["release the memory only after MPI_Win_free or MPI_Win_detach; to clear a window, use memset".into()],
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
        "if an allocator unmapped it, keep registered memory out of that allocator: in PyTorch, turn expandable_segments off".to_owned()
    });
    let fix =
        format!("deregister the memory first, with {undo}, and register the new memory afterwards");
    Finding {
        cause: format!("{} released the pages while they were still registered", story.api(Role::Release)),
        fault: "the program's, or that of the library that registered the memory: no cache of MPI's was involved".into(),
        fixes: [fix].into_iter().chain(remapping).collect(),
        ..story
    }
}

pub fn code_cures(release: Release) -> Vec<String> {
    let other = match release.route {
        _ if release.by_driver => {
            "or take it from posix_memalign, pin it with cudaHostRegister, and call cudaHostUnregister before free"
        }
        Route::File => {
            "or unmap the buffer before its file loses the pages, and map it again afterwards"
        }
        Route::Unmap | Route::Heap => "or remove the other library that hooks memory calls",
        _ => "or release it with libc's munmap or free, which caches hear",
    };
    vec![format!(
        "in the code: allocate the buffer once, at its largest size, and keep it; {other}"
    )]
}
