use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use crate::{Admission, Refusal};

/// Admits each request at a cost of 1, and counts the inner service's errors as failures.
#[derive(Clone, Debug)]
pub struct AdmissionLayer(Arc<Admission>);

impl AdmissionLayer {
    pub fn new(admission: Arc<Admission>) -> Self {
        Self(admission)
    }
}

impl<S> Layer<S> for AdmissionLayer {
    type Service = AdmissionService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AdmissionService { admission: self.0.clone(), inner }
    }
}

#[derive(Clone, Debug)]
pub struct AdmissionService<S> {
    admission: Arc<Admission>,
    inner: S,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayerError<E> {
    #[error(transparent)]
    Refused(Refusal),
    #[error(transparent)]
    Inner(E),
}

impl<S, Request> Service<Request> for AdmissionService<S>
where
    S: Service<Request, Future: Send> + Clone + Send + 'static,
    Request: Send + 'static,
{
    type Response = S::Response;
    type Error = LayerError<S::Error>;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Self::Error>> + Send>>;

    /// The inner service is only asked once a request is admitted, so a waiting one holds none of its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let Self { admission, mut inner } = self.clone();
        Box::pin(async move {
            let permit = admission.admit(1).await.map_err(LayerError::Refused)?;
            let serve = async {
                poll_fn(|context| inner.poll_ready(context)).await?;
                inner.call(request).await
            };
            let result = serve.await;
            match result {
                Ok(_) => permit.success(admission.now()),
                Err(_) => permit.failure(admission.now()),
            }
            result.map_err(LayerError::Inner)
        })
    }
}
