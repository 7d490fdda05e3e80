#[derive(Debug)]
pub struct Costs;
