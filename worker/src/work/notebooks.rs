impl super::Work {
    /// The duty of one run whose outputs are not all in its notebook. Ends once they are.
    pub(super) async fn keep_saving(
        self: &std::sync::Arc<Self>,
        _run_id: &str,
    ) -> base::Result<()> {
        unimplemented!()
    }
}
