use freshq_engine::Settings;

/// Enough of everything for a small test.
pub(crate) const SETTINGS: Settings = Settings {
    dedup_cache_bytes: 1 << 20,
    lease_cache_bytes: 1 << 20,
    segment_cache_bytes: 1 << 20,
    buffer_bytes: 64 << 20,
    max_parked_pops: 10,
};
