//! The shape of each method's arguments.
//!
//! `amq-protocol` says only that a method failed to parse. Walking the shape
//! first names the cause, and keeps hostile tables away from the library.

use amq_protocol::protocol::{access, basic, channel, confirm, connection, exchange, queue, tx};

use crate::wire::{check_name, expect_end, long_bytes, short_bytes, take};
use crate::{MethodId, SyntaxError, Table};

#[derive(Clone, Copy)]
pub(super) enum Argument {
    /// Numbers and bits, this many bytes of them.
    Fixed(usize),
    Name,
    LongString,
    Fields,
}

use Argument::{Fields, Fixed, LongString, Name};

const BITS: Argument = Fixed(1);
const SHORT: Argument = Fixed(2);
const LONG: Argument = Fixed(4);
const DELIVERY_TAG: Argument = Fixed(8);

/// `None` for an unknown method, and for those that [`super::Method`] parses itself.
pub(super) fn of(id: MethodId) -> Option<&'static [Argument]> {
    match id.class {
        connection::CLASS_ID => of_connection(id.method),
        channel::CLASS_ID => of_channel(id.method),
        access::CLASS_ID => of_access(id.method),
        exchange::CLASS_ID => of_exchange(id.method),
        queue::CLASS_ID => of_queue(id.method),
        basic::CLASS_ID => of_basic(id.method),
        confirm::CLASS_ID => of_confirm(id.method),
        tx::CLASS_ID => of_tx(id.method),
        _ => None,
    }
}

/// Checks `arguments` against `layout`, and finds the table among them.
pub(super) fn check<'a>(layout: &[Argument], mut arguments: &'a [u8]) -> Result<Table<'a>, SyntaxError> {
    let mut table = Table::default();
    for &argument in layout {
        let (rest, bytes) = match argument {
            Fixed(size_bytes) => take(arguments, size_bytes)?,
            Name => short_bytes(arguments)?,
            LongString | Fields => long_bytes(arguments)?,
        };
        match argument {
            Name => check_name(bytes)?,
            Fields => table = Table::parse_checking_keys(bytes, check_name)?,
            Fixed(_) | LongString => {}
        }
        arguments = rest;
    }
    expect_end(arguments)?;
    Ok(table)
}

/// Defines a function from a method id of one class to that method's layout.
macro_rules! layouts {
    ($function:ident, $class:ident { $($($method:ident)|+ => $layout:expr,)+ }) => {
        fn $function(method: u16) -> Option<&'static [Argument]> {
            match method {
                $($($class::$method::METHOD_ID)|+ => Some(&$layout),)+
                _ => None,
            }
        }
    };
}

layouts!(of_connection, connection {
    Start => [Fixed(2), Fields, LongString, LongString],
    StartOk => [Fields, Name, LongString, Name],
    Secure | SecureOk => [LongString],
    Tune | TuneOk => [SHORT, LONG, SHORT],
    Open => [Name, Name, BITS],
    OpenOk | Blocked => [Name],
    UpdateSecret => [LongString, Name],
    CloseOk | Unblocked | UpdateSecretOk => [],
});

layouts!(of_channel, channel {
    Open => [Name],
    OpenOk => [LongString],
    Flow | FlowOk => [BITS],
    CloseOk => [],
});

layouts!(of_access, access {
    Request => [Name, BITS],
    RequestOk => [SHORT],
});

layouts!(of_exchange, exchange {
    Declare => [SHORT, Name, Name, BITS, Fields],
    Delete => [SHORT, Name, BITS],
    Bind | Unbind => [SHORT, Name, Name, Name, BITS, Fields],
    DeclareOk | DeleteOk | BindOk | UnbindOk => [],
});

layouts!(of_queue, queue {
    Declare => [SHORT, Name, BITS, Fields],
    DeclareOk => [Name, LONG, LONG],
    Bind => [SHORT, Name, Name, Name, BITS, Fields],
    Unbind => [SHORT, Name, Name, Name, Fields],
    Purge | Delete => [SHORT, Name, BITS],
    PurgeOk | DeleteOk => [LONG],
    BindOk | UnbindOk => [],
});

layouts!(of_basic, basic {
    Consume => [SHORT, Name, Name, BITS, Fields],
    Cancel => [Name, BITS],
    ConsumeOk | CancelOk | GetEmpty => [Name],
    Return => [SHORT, Name, Name, Name],
    Deliver => [Name, DELIVERY_TAG, BITS, Name, Name],
    Get => [SHORT, Name, BITS],
    GetOk => [DELIVERY_TAG, BITS, Name, Name, LONG],
    Recover | RecoverAsync => [BITS],
    QosOk | RecoverOk => [],
});

layouts!(of_confirm, confirm {
    Select => [BITS],
    SelectOk => [],
});

layouts!(of_tx, tx {
    Select | SelectOk | Commit | CommitOk | Rollback | RollbackOk => [],
});
