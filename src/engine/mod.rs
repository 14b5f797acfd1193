pub mod io;
pub mod refusal;
