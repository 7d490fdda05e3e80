//! The memory allocator. A request makes many small allocations, and often another thread frees them. jemalloc was the
//! fastest of those tried, and its background threads give freed memory back while the broker is idle.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// A pointer to a C string of options:
///
/// - Freed pages go back to the system within a second. With the default of ten, a burst of large bodies takes twice
///   the memory.
/// - There are no huge pages, with which buffers that are never touched would still take memory.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "jemalloc looks for this name, and lets a program define it")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static OPTIONS: &u8 = &b"dirty_decay_ms:1000,thp:never\0"[0];
