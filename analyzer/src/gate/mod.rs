//! Decides which findings fail a build.
