//! Real training libraries.
