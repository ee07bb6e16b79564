"""InfiniBand fabrics, as `ibnetdiscover` reports them."""
