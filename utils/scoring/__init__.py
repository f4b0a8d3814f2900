"""VOC's and COCO's metrics, and the mistakes behind them."""
