package bucket

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"gocloud.dev/blob"

	"github.com/sandbox-iac/terraform-provider-sandbox/internal/scratch"
)

const (
	maxRecordBytes = 4 << 20
	// writesKey is metadata that lists the IDs of a record's last conditional writes. When an
	// answer is lost, it tells a writer whether it won, even if another has written since.
	writesKey     = "writes"
	writesToTrace = 16
)

func (c *cloud) readRecord(ctx context.Context, key recordKey) (data []byte, at revision, err error) {
	err = c.do(ctx, func(ctx context.Context, b *blob.Bucket) error {
		reader, err := b.NewReader(ctx, c.prefix+key.path(), nil)
		if err != nil {
			return err
		}
		defer reader.Close()
		at = c.dialect.revision(reader)
		data, err = ReadAtMost(reader, maxRecordBytes)
		return err
	})
	if err != nil {
		return nil, absent, err
	}
	if at == absent {
		return nil, absent, errors.New("the store gave no ETag for a record; check that no proxy removes that header")
	}
	return data, at, nil
}

func (c *cloud) writeRecord(ctx context.Context, key recordKey, data []byte, expected revision) error {
	if expected == anyRevision {
		return c.upload(ctx, key, data, anyRevision, nil)
	}
	if !c.unconditional.Load() {
		err := c.writeIf(ctx, key, data, expected)
		if statusOf(err) != http.StatusNotImplemented {
			return err
		}
		c.unconditional.Store(true)
	}
	if err := checkRevision(ctx, c, key, expected); err != nil {
		return err
	}
	return c.upload(ctx, key, data, anyRevision, nil)
}

func (c *cloud) writeIf(ctx context.Context, key recordKey, data []byte, expected revision) error {
	writes := []string{scratch.RandomID()}
	if expected != absent {
		earlier, err := c.writes(ctx, key)
		if err != nil {
			return err
		}
		writes = append(writes, earlier[:min(len(earlier), writesToTrace-1)]...)
	}
	// A store that answers a loser with 500 gets asked again, and then says 412.
	err := c.upload(ctx, key, data, expected, map[string]string{writesKey: strings.Join(writes, "-")})
	status := statusOf(err)
	if err == nil || isRefusal(err) || status == http.StatusNotImplemented {
		return err
	}
	switch recorded, readErr := c.writes(ctx, key); {
	case readErr != nil:
		return readErr
	case slices.Contains(recorded, writes[0]):
		return nil
	case status == http.StatusPreconditionFailed, status == http.StatusConflict:
		return errConflict
	case errors.Is(err, errNoBucket) && expected != absent: // S3's answer when the record was deleted
		return errConflict
	}
	return err
}

func (c *cloud) writes(ctx context.Context, key recordKey) ([]string, error) {
	found, err := c.attributes(ctx, key.path())
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	return strings.FieldsFunc(found.Metadata[writesKey], func(r rune) bool { return r == '-' }), nil
}

func (c *cloud) upload(ctx context.Context, key recordKey, data []byte, expected revision, metadata map[string]string) error {
	options := c.dialect.writeOptions(int64(len(data)), expected)
	// Google would otherwise let caches serve a public bucket's records for an hour.
	options.ContentType, options.CacheControl, options.Metadata = "application/json", "no-cache", metadata
	err := c.do(ctx, func(ctx context.Context, b *blob.Bucket) error {
		return b.Upload(ctx, c.prefix+key.path(), bytes.NewReader(data), options)
	})
	if errors.Is(err, ErrNotFound) {
		return errNoBucket
	}
	return err
}

func (c *cloud) deleteRecord(ctx context.Context, key recordKey) error {
	return c.remove(ctx, key.path())
}

func (c *cloud) listRecords(ctx context.Context, kind Kind) (records []listedRecord, err error) {
	err = c.list(ctx, kind.dir(), func(path string, object *blob.ListObject) {
		if key, ok := recordAt(path); ok {
			records = append(records, listedRecord{recordKey: key, md5: object.MD5})
		}
	})
	return records, err
}
