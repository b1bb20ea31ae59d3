"""OAuth 2.0 access tokens from the client credentials grant (RFC 6749, section 4.4)."""
