"""The column names by which each role of an event log is recognized. Keys are normalized names."""

import re

from pathkin.tables.columns import ColumnRole, build_name_variants

USER_ROLE = ColumnRole(
    "user",
    build_name_variants(
        "uid", ids="user customer visitor member reviewer viewer listener shopper cust"
    ),
    build_name_variants(
        "username profileid playerid profilename",
        ids="client account person buyer reader student subscriber household",
    ),
)
ITEM_ROLE = ColumnRole(
    "item",
    build_name_variants(
        "iid asin isbn stockcode",
        ids="item movie film product sku article book track song video venue business anime game",
    ),
    build_name_variants(
        "parentasin title itemname productname trackname movietitle artistname url pagepath aid",
        ids="artist album content page post show episode course recipe listing poi place app news",
    ),
)
TIME_ROLE = ColumnRole(
    "time",
    build_name_variants(
        "time timestamp ts date datetime eventtime eventtimestamp eventdate eventts timeframe "
        "invoicedate orderdate transactiondate purchasedate unixtime unixtimestamp unixreviewtime "
        "utctime utctimestamp timestampms timems epoch tdat createdat"
    ),
    build_name_variants(
        "created when uts reviewtime reviewdate ratingdate watcheddate datecreated saledate "
        "orderedat ordertimestamp orderpurchasetimestamp daterated"
    ),
)
RATING_ROLE = ColumnRole(
    "rating",
    build_name_variants("rating stars overall bookrating userrating starrating"),
    build_name_variants(
        "score ratings reviewscore myrating yourrating myscore yourscore userscore ratingvalue "
        "reviewrating customerrating memberrating personalrating movierating"
    ),
)
SESSION_ROLE = ColumnRole(
    "session", build_name_variants("gasessionid usersession visitid", ids="session")
)
TYPE_ROLE = ColumnRole(
    "type",
    build_name_variants("event eventtype eventname action actiontype behaviortype interactiontype"),
    build_name_variants("type behavior behaviour interaction activity"),
)
# Several matches for one of these roles are an error.
EVENT_ROLES = (USER_ROLE, ITEM_ROLE, TIME_ROLE, RATING_ROLE, SESSION_ROLE, TYPE_ROLE)


def _combine_keys(stems: str, suffixes: str) -> tuple[str, ...]:
    """Return each stem with each suffix, of which "-" is none."""
    return tuple(stem + suffix.strip("-") for suffix in suffixes.split() for stem in stems.split())


# In the following tuples, the earliest key that matches a column selects it.
ORDER_KEYS = (
    *_combine_keys(
        "order invoice basket receipt transaction salesorder bill",
        "id no number num nr code key uuid ref reference name -",
    ),
    *("idorder", "idinvoice", "idbasket", "amazonorderid", "incrementid"),
)
QUANTITY_KEYS = (
    *_combine_keys("quantity qty", "- ordered purchased sold"),
    *_combine_keys("item product order ordered", "quantity qty"),
    *("units", "unitssold"),
)
TITLE_KEYS = (
    *_combine_keys("item product lineitem movie film book track song article video", "title name"),
    "title",
    *_combine_keys("item product", "description"),
    "description",
)
# Names that identify the item if no column has its id.
ITEM_NAME_KEYS = tuple(key for key in TITLE_KEYS if key not in ("title", "description"))
EMAIL_KEYS = (
    *_combine_keys("customer user buyer", "email"),
    "email",
    "emailaddress",
    "billingemail",
)
ANONYMOUS_KEYS = (
    *("anonymousid", "anonid", "userpseudoid", "pseudoid", "fullvisitorid", "visitorid"),
    *("domainuserid", "cookieid", "clientid", "distinctid", "guestid", "deviceid"),
)
# In order lines, these identify a point-of-sale terminal or a merchant, not a guest.
TERMINAL_KEYS = frozenset({"deviceid", "clientid"})
# Sequences that are the session if there is neither a user nor an order.
SEQUENCE_KEYS = ("sid", *sorted(build_name_variants(ids="cart playlist")))
# Beside columns such as `Lineitem sku`, an unqualified name or id is the order's.
LINE_PREFIX_PATTERN = re.compile("lineitem|orderline|orderitem")
UNQUALIFIED_ORDER_KEYS = ("name", "number", "id")
# A value whose meaning depends on the event's type.
EVENT_VALUE_KEYS = ("eventvalue",)
RATING_EVENT_TYPES = ("rating", "rate", "rated")
ZERO_IS_UNRATED_KEYS = frozenset({"myrating", "myscore"})
# Beside these, `title` is the title of a review.
REVIEW_TEXT_KEYS = frozenset({"text", "reviewtext", "review", "body"})
# Unused columns that cannot be the user of a log without a recognized user column.
NON_USER_KEYS = build_name_variants(
    "year duration msplayed artist artistname album albumname genre genres category price unitprice"
)
# Objects and name prefixes that group an event's own fields, as in `properties.rating`.
CONTAINER_PATTERN = re.compile(
    "lineitem|orderline|orderitem|eventpropertie|eventproperty|propertie|property|prop|payload"
    "|ecommerce|context|attribute|metadata|param|detail|data|event"
)
# Values that show which of two unnamed columns is the item.
ITEM_VALUE_PATTERN = r"^(B0[0-9A-Z]{8}|\d{9}[\dX])$"  # ASIN and ISBN.
USER_VALUE_PATTERN = r"^A[0-9A-Z]{8,}$"  # Amazon reviewer ids.

SELECTABLE_ROLES = (
    *EVENT_ROLES,
    ColumnRole("quantity", frozenset(QUANTITY_KEYS)),
    ColumnRole("title", frozenset(TITLE_KEYS)),
    ColumnRole("order", frozenset(ORDER_KEYS)),
)
