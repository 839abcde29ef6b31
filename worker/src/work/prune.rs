impl super::Work {
    /// Called whenever the duties look at the store, so it must be cheap when nothing is due.
    pub(super) fn prune_if_due(self: &std::sync::Arc<Self>) {}
}
