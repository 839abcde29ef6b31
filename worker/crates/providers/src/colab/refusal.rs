//! Errors for the ways in which Colab refuses to assign a runtime.

use base::{Code, Error};
use model::Hardware;

/// The error for a refusal that Colab reports in the body of a successful response.
pub fn of_outcome(outcome: Option<i64>, hardware: &Hardware) -> Option<Error> {
    Some(match outcome? {
        1 => Error::new(Code::QuotaSpent, format!("this account has no quota for {hardware}")),
        2 => Error::new(
            Code::QuotaSpent,
            format!("this account's usage time for {hardware} is spent"),
        ),
        5 => {
            Error::new(Code::AccountBlocked, "Colab has blocked this account from getting runtimes")
        }
        _ => return None,
    })
}

pub fn not_entitled(hardware: &Hardware) -> Error {
    Error::new(Code::NotEntitled, format!("this account is not entitled to {hardware}"))
}

pub fn no_stock(hardware: &Hardware) -> Error {
    Error::new(Code::NoStock, format!("Colab has no {hardware} to give at the moment"))
}

/// The error for HTTP status 412, which Colab uses for several limits. `held` is how many runtimes
/// the account has, if that could be learnt.
pub fn at_limit(hardware: &Hardware, held: Option<usize>) -> Error {
    const OR: &str = "a usage or capacity limit gets the same answer";
    let (code, reason) = match held {
        Some(0) => (
            Code::QuotaSpent,
            "a usage or capacity limit, as the account has no runtime".to_owned(),
        ),
        Some(held) => {
            (Code::TooManyRuntimes, format!("too many runtimes, with {held} in use ({OR})"))
        }
        None => (Code::TooManyRuntimes, format!("too many runtimes ({OR})")),
    };
    Error::new(code, format!("Colab refused {hardware}: {reason}"))
}
